import pytest

from rowcall.connectors.testing import DestinationContract, SourceContract
from support.salesforce import TOKEN, Salesforce


class InAnOrg:
    secret = TOKEN

    @pytest.fixture(autouse=True)
    def serve(self):
        with Salesforce() as self.org:
            self.org.define("Account", Name="string", Key__c="external")
            yield

    def as_given(self, row):
        return {"id": int(row["Key__c"]), "name": row["Name"]}


class TestSalesforceSource(InAnOrg, SourceContract):
    def source(self, rows):
        self.org.largest_page = self.page_size
        self.org.seed("Account", [{"Key__c": str(row["id"]), "Name": row["name"]} for row in rows])
        return self.org.source(object="Account")

    def disturb(self, *, lasting):
        self.org.break_down(after=2, lasting=lasting)  # The object's description, and a page.


class TestSalesforceDestination(InAnOrg, DestinationContract):
    modes = ("append", "upsert", "mirror")
    batch_size = 200
    sync_keys = {"columns": {"Key__c": "to_string(id)", "Name": "name"}, "key": ["Key__c"]}

    def destination(self):
        return self.org.destination(object="Account")

    def rows(self):
        return self.org.records("Account")

    def refuse(self, row_id):
        code = "FIELD_CUSTOM_VALIDATION_EXCEPTION"
        self.org.refuse = lambda record: code if record["Key__c"] == str(row_id) else None
