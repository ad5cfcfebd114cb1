"""`rowcall copy`: reading two addresses, defining the syncs between them, and saving those in a project file."""
