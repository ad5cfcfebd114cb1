import pytest
from prometheus_client.parser import text_string_to_metric_families

from rowcall.service import metrics, stores


class Scrape:
    def __init__(self, store):
        with stores.connect(store.url) as conn:
            self.text = metrics.render(conn).decode()
        self.families = list(text_string_to_metric_families(self.text))
        self.samples = [sample for family in self.families for sample in family.samples]

    def of(self, name, sync):
        """A sync's values that are not zero, by their other labels."""
        return {
            "/".join(value for label, value in sorted(sample.labels.items()) if label != "sync"): sample.value
            for sample in self.samples
            if sample.name == name and sample.labels["sync"] == sync and sample.value
        }

    def value(self, name, **labels):
        [value] = [sample.value for sample in self.samples if (sample.name, sample.labels) == (name, labels)]
        return value


@pytest.fixture
def scrape(project):
    """Call it to read the metrics of the project's store, or of another."""
    return lambda store=project.cluster.store: Scrape(store)
