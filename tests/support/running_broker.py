"""A broker that somebody else has started, in the place of the tests' own ActiveMQ."""

import shlex
import subprocess
from functools import cached_property
from urllib.parse import urlsplit

# Tests of what Artemis does otherwise, as parts of their ids. docs/brokers.md has the differences.
NOT_ON_ARTEMIS = {
    "STOMP": ["tests/stomp/", "test_a_busy_handler_does_not_cost_the_link"],
    "Sends": [
        "test_runs_of_sends.py",
        "test_a_group_whose_commit_is",
        "test_producer_acks_that_come_in_runs",
        "test_topic_links.py",
        "test_hundreds_of_transactions_behind",
    ],
    "A half-dead link": ["test_a_new_link_takes_the_client_id_and"],
    "Lost links": ["test_lost_links_never_count", "test_a_handler_whose_commit_is_unanswered"],
    "A queue and a topic of one name": [
        "test_one_client_id_serves_two_durables",
        "test_a_run_longer_than_the_pre",
        "test_a_durable_listeners_replica_stands_by",
    ],
    "Browsing": [
        "test_acks_cover_only_finished",
        "past_activemqs_limit",
        "activemq_keeps_back",
        "show_when_they_are_due",
    ],
    "A loop of receives": ["test_what_a_tight_loop_has_read", "test_a_tight_loop_that_pauses"],
    "Repeats": ["test_a_bad_cron_expression"],
    "Virtual topics": [
        "test_a_commit_to_a_virtual_topic_waits",
        "test_what_a_java_consumer_poisons",
        "once_its_full_queue_is_deleted",
    ],
    "Temporary queues": [
        "test_a_temporary_queue_ends_when",
        "asks_and_java_answers",
        "rolls_back_a_failure_and_then",
        "test_a_refusal_that_names_no_command",
    ],
    "Statistics": ["test_stats_show_depth", "test_durable_subscriptions_are_listed_as_far", "frees_all_of_its_memory"],
    "Parked retries": ["only_the_queues_in_use_exist"],
    "@scheduled": ["test_ticks_that_come_during_a_run"],
    "Dead letters": ["test_a_message_that_java_keeps_rolling_back", "test_the_largest_message_that_can_be_sent"],
    "Values": [
        "tells_a_new_message_from_a_repeat[activemq-tcp-map",
        "test_every_kind_of_body_crosses",
        "test_text_longer_than_javas",
        "test_properties_and_headers_from",
        "test_lists_and_maps_nest",
    ],
    "Classic's insides": ["tests/broker/", "tests/wire/", "tests/transport/"],
}


class RunningBroker:
    is_artemis_in_use = False

    def __init__(self, urls, restart_command=None):
        self._restart_command = restart_command
        self._urls = {urlsplit(url).scheme: url for url in urls}
        self.url, self.nio_url, self.stomp_url = map(self._urls.get, ("tcp", "nio", "stomp"))
        assert self.url or self.stomp_url, "Give the broker's tcp:// URL, or its stomp:// URL."
        self.port, self.stomp_port = urlsplit(self.url or "").port, urlsplit(self.stomp_url or "").port

    def __enter__(self):
        RunningBroker.is_artemis_in_use = self._is_artemis
        return self

    def __exit__(self, *_):
        RunningBroker.is_artemis_in_use = False

    def __str__(self):
        return ", ".join(self._urls.values())

    def restart(self):
        if self._restart_command:
            subprocess.run(shlex.split(self._restart_command), check=True)

    def serves(self, test):
        parameters = test.callspec.params if hasattr(test, "callspec") else {}
        if "artemis" in test.fixturenames:
            return self._is_artemis
        if "broker_id" not in parameters:
            return "activemq" in test.fixturenames
        product, _, scheme = parameters["broker_id"].partition("-")
        return product == "activemq" and scheme in self._urls

    def difference_in(self, test):
        """Why the test cannot pass on this kind of broker, or None."""
        rows = (row for row, tests in NOT_ON_ARTEMIS.items() if any(part in test.nodeid for part in tests))
        return next((f"Artemis differs: {row}" for row in rows if self._is_artemis), None)

    @cached_property
    def _is_artemis(self):
        from jmsframework import JmsTemplate
        from jmsframework.admin.session import open_session

        with JmsTemplate.from_url(self.url) as template, open_session(template) as session:
            return session.dialect.has_management_address
