"""The settings that production brokers have, as amendments to an `ActiveMQ`'s XML."""

from xml.etree.ElementTree import fromstring

import pytest

from tests.support import dead_letters

ABORT_SLOW = (
    """<slowConsumerStrategy><abortSlowAckConsumerStrategy ignoreIdleConsumers="true" {}/></slowConsumerStrategy>"""
)
ABORT_SOON = ABORT_SLOW.format('maxTimeSinceLastAck="300" checkPeriod="100" maxSlowCount="1" maxSlowDuration="100"')
OWN_DLQ = """<deadLetterStrategy>
  <individualDeadLetterStrategy queuePrefix="DLQ." useQueueForQueueMessages="true"/>
</deadLetterStrategy>"""
REFUSE_WHEN_FULL = '<systemUsage><systemUsage sendFailIfNoSpace="true"/></systemUsage>'

_BY_PREFIX = f"""<policyEntries>
  <policyEntry queue="prefetch.>" queuePrefetch="0"/>
  <policyEntry topic="prefetch.>" topicPrefetch="0" durableTopicPrefetch="0"/>
  <policyEntry queue="abort.>">{ABORT_SOON}</policyEntry>
  <policyEntry topic="abort.>">{ABORT_SOON}</policyEntry>
  <policyEntry queue="Consumer.gc.>" gcInactiveDestinations="true" inactiveTimeoutBeforeGC="200"/>
  <policyEntry queue="fullstore.>" storeUsageHighWaterMark="0"/>
  <policyEntry queue="Consumer.individual.>">{OWN_DLQ}</policyEntry>
  <policyEntry queue="jmsframework.doctor.>" prioritizedMessages="true">{OWN_DLQ}</policyEntry>
</policyEntries>"""

_REDELIVERY = """<redeliveryPlugin><redeliveryPolicyMap><redeliveryPolicyMap><redeliveryPolicyEntries>
  <redeliveryPolicy queue="redelivered.>" maximumRedeliveries="2" redeliveryDelay="1000"/>
</redeliveryPolicyEntries></redeliveryPolicyMap></redeliveryPolicyMap></redeliveryPlugin>"""

_FORWARDING = """<destinationInterceptors><virtualDestinationInterceptor><virtualDestinations>
  <virtualTopic name="VirtualTopic.>"/>{}
</virtualDestinations></virtualDestinationInterceptor></destinationInterceptors>"""
_COMPOSITE = """<compositeQueue name="composite.{0}"><forwardTo>
  <queue physicalName="roomy.{0}"/><queue physicalName="small.{0}"/>
</forwardTo></compositeQueue>"""
#: For each of these, the queue `composite.NAME` forwards to `roomy.NAME` and `small.NAME`.
COMPOSITES = ("together", "batch")


def by_prefix(broker):
    """Each setting on the destinations whose names begin with its prefix, so that one broker serves for all."""
    broker.set("schedulePeriodForDestinationPurge", "100")
    broker.find(".//policyEntries").extend(fromstring(_BY_PREFIX))
    broker.find("plugins").append(fromstring(_REDELIVERY))
    broker.insert(0, fromstring(_FORWARDING.format("".join(map(_COMPOSITE.format, COMPOSITES)))))


def everywhere(broker):
    """On every queue and topic, with the times that such brokers really have."""
    broker.set("schedulePeriodForDestinationPurge", "10000")
    broker.append(fromstring(REFUSE_WHEN_FULL))
    entries = broker.find(".//policyEntries")
    entries.append(fromstring('<policyEntry queue=">"/>'))
    for entry in entries:
        entry.attrib |= {"queuePrefetch": "0", "topicPrefetch": "0", "durableTopicPrefetch": "0"}
        entry.attrib |= {"gcInactiveDestinations": "true", "inactiveTimeoutBeforeGC": "30000"}
        entry.extend([fromstring(ABORT_SLOW.format("")), fromstring(OWN_DLQ)])


EVERYWHERE = {"amend": everywhere, "scheduler": False, "statistics": False}
#: Tests of what such a broker does otherwise, as parts of their ids.
NOT_UNDER_THESE_POLICIES = {
    "A full queue refuses, and does not block": [
        "test_a_transaction_that_a_full_queue_holds",
        "test_a_transaction_larger_than_its_queues",
        "test_a_full_queue_slows_a_handler",
        "test_a_rollback_of_sends_that_a_full_queue",
        "test_a_commit_to_a_virtual_topic_waits",
        "test_transactions_to_a_virtual_topic_lose_nothing",
        "test_batches_on_one_link",
        "once_its_full_queue_is_deleted",
        "test_hundreds_of_transactions_behind",
        "test_a_held_send_that_later_ones_overtook",
        "test_a_group_that_a_full_queue_holds",
        "test_a_full_queue_holds_up_only",
        "test_a_full_queue_loses_nothing",
        "test_a_link_that_stays_blocked",
        "test_a_full_queue_fails_no_message",
        "test_a_long_move_shows",
    ],
    "It needs the statistics plugin or the scheduler": [
        "test_the_consumer_goes_once",
        "test_a_lost_link_neither_loses_nor",
        "test_stats_show_depth",
        "test_parked_and_delayed_messages_show",
        "test_a_sound_broker_passes",
    ],
    "It looks on ActiveMQ.DLQ alone": ["test_a_dead_letter_that_is_sent_back"],
    "With a policy, a browse ends after 400": ["test_a_deep_queue_is_mended", "test_a_move_that_loses_its_link"],
    "Java's client stops with a prefetch of 0": [
        "test_python_asks_and_java_answers",
        "test_springs_jackson_converter_reads_results",
        "test_a_java_object_that_python_reads_and_sends_on",
    ],
    "It compares the embedded broker with a stock ActiveMQ": ["tests/broker/"],
}


def choose_tests(config, items):
    def uses_shared_broker(test):
        parameters = test.callspec.params if hasattr(test, "callspec") else {}
        return "activemq" in test.fixturenames or parameters.get("broker_id", "").startswith("activemq")

    config.hook.pytest_deselected(items=[item for item in items if not uses_shared_broker(item)])
    items[:] = filter(uses_shared_broker, items)
    dead_letters.QUEUES.append("queue://DLQ.>")
    for item in items:
        for reason, tests in NOT_UNDER_THESE_POLICIES.items():
            if any(part in item.nodeid for part in tests):
                item.add_marker(pytest.mark.skip(reason))


def careless_and_bridged_to(url):
    """It discards dead letters, has no virtual topics, refuses sends when full, and is bridged to that broker."""

    def amend(broker):
        broker.attrib |= {"brokerName": "second", "useVirtualTopics": "false"}
        discarding = '<policyEntry queue=">"><deadLetterStrategy><discarding/></deadLetterStrategy></policyEntry>'
        individual = f'<policyEntry queue="individual.>">{OWN_DLQ}</policyEntry>'
        broker.find(".//policyEntries").extend([fromstring(discarding), fromstring(individual)])
        # `dynamicallyIncludedDestinations` would leave out the temporary queues that replies need.
        private = "".join(f'<queue physicalName="{name}.>"/>' for name in ("jmsframework", "Consumer", "ActiveMQ"))
        bridge = f"""<networkConnectors><networkConnector uri="static:({url})" duplex="true">
          <excludedDestinations>{private}<topic physicalName=">"/></excludedDestinations>
        </networkConnector></networkConnectors>"""
        broker.extend([fromstring(bridge), fromstring(REFUSE_WHEN_FULL)])

    return amend
