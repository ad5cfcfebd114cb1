import pytest

from support.salesforce import Salesforce


@pytest.fixture
def org():
    with Salesforce() as server:
        server.define("Account", Name="string", Key__c="external", Seen__c="date")
        yield server
