import json

from rowcall.connectors.testing import SourceContract


class TestSingerSource(SourceContract):
    def source(self, rows):
        messages = [{"type": "SCHEMA", "stream": "orders", "schema": {}, "key_properties": ["id"]}]
        messages += [{"type": "RECORD", "stream": "orders", "record": row} for row in rows]
        (self.directory / "messages").write_text("".join(f"{json.dumps(message)}\n" for message in messages))
        (self.directory / "tap.sh").write_text("cat messages")
        return {"type": "singer", "command": "sh tap.sh", "config": {"token": self.secret}}
