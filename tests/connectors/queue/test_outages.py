"""Brokers that cannot be reached."""

import json
import socket

import pytest

from support.verdicts import assert_failed


@pytest.mark.parametrize("scheme", ["redis", "rediss", "amqp", "amqps"])
def test_an_outage_is_retried_and_then_fails_the_run_without_showing_the_password(project, scheme):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"{scheme}://user:outage-s3cret@127.0.0.1:{not_listening.getsockname()[1]}"
        project.define({"type": "queue", "url": url, "queue": "orders"})
        receipt = project.run_to_failure()
    assert_failed(project, receipt, "source_unavailable")
    assert "3 attempts" in receipt["error"]["message"]
    assert "outage-s3cret" not in json.dumps(receipt) + project.cluster.worker_logs()


@pytest.mark.parametrize("url", ["redis://127.0.0.1:port", "amqp://127.0.0.1:port"])
def test_a_url_that_cannot_be_read_is_bad_configuration(project, url):
    project.define({"type": "queue", "url": url, "queue": "orders"})
    assert_failed(project, project.run_to_failure(), "bad_configuration")
