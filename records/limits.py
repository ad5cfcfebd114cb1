"""The sizes that several sources share. docs/reference/limits.md lists them."""

MB = 2**20
MAX_ROW_BYTES = 16 * MB  # A file's row, a message, or a request of pushed rows.
MAX_REPLY_BYTES = 64 * MB  # What is read in one piece: a reply, or a line from a tap or a function.
MAX_DEPTH = 256  # Far enough below Python's own limit that a row which was read can also be hashed and written.
MAX_FLAT_COLUMNS = 1000  # What `flatten` may make in one run. Every table destination holds this many.
