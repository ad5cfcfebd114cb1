import pytest

from support.receiver import sending_from
from support.salesforce import Salesforce


@pytest.fixture
def org():
    with Salesforce() as server:
        server.define("Account", Name="string", Key__c="external", Seen__c="date")
        yield server


@pytest.fixture
def sender(project):
    with sending_from(project) as sender:
        yield sender
