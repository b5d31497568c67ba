"""The settings that production brokers have, as amendments to an `ActiveMQ`'s XML."""

from xml.etree.ElementTree import fromstring

ABORT_SLOW = (
    """<slowConsumerStrategy><abortSlowAckConsumerStrategy ignoreIdleConsumers="true" {}/></slowConsumerStrategy>"""
)
ABORT_SOON = ABORT_SLOW.format('maxTimeSinceLastAck="300" checkPeriod="100" maxSlowCount="1" maxSlowDuration="100"')
OWN_DLQ = """<deadLetterStrategy>
  <individualDeadLetterStrategy queuePrefix="DLQ." useQueueForQueueMessages="true"/>
</deadLetterStrategy>"""
IN_MEMORY = "<pendingQueuePolicy><vmQueueCursor/></pendingQueuePolicy>"

_BY_PREFIX = f"""<policyEntries>
  <policyEntry queue="prefetch.>" queuePrefetch="0"/>
  <policyEntry topic="prefetch.>" topicPrefetch="0" durableTopicPrefetch="0"/>
  <policyEntry queue="abort.>">{ABORT_SOON}</policyEntry>
  <policyEntry queue="Consumer.gc.>" gcInactiveDestinations="true" inactiveTimeoutBeforeGC="200"/>
  <policyEntry queue="refusing.>" memoryLimit="65536" sendFailIfNoSpace="true">{IN_MEMORY}</policyEntry>
  <policyEntry queue="fullstore.>" storeUsageHighWaterMark="0"/>
  <policyEntry queue="individual.>,Consumer.individual.>">{OWN_DLQ}</policyEntry>
  <policyEntry queue="jmsframework.doctor.>" prioritizedMessages="true">{OWN_DLQ}</policyEntry>
</policyEntries>"""

_REDELIVERY = """<redeliveryPlugin><redeliveryPolicyMap><redeliveryPolicyMap><redeliveryPolicyEntries>
  <redeliveryPolicy queue="redelivered.>" maximumRedeliveries="2" redeliveryDelay="1000"/>
</redeliveryPolicyEntries></redeliveryPolicyMap></redeliveryPolicyMap></redeliveryPlugin>"""


def by_prefix(broker):
    """Each setting on the destinations whose names begin with its prefix, so that one broker serves for all."""
    broker.set("schedulePeriodForDestinationPurge", "100")
    broker.find(".//policyEntries").extend(fromstring(_BY_PREFIX))
    broker.find("plugins").append(fromstring(_REDELIVERY))


def everywhere(broker):
    """On every queue and topic, with the times that such brokers really have."""
    broker.set("schedulePeriodForDestinationPurge", "10000")
    entries = broker.find(".//policyEntries")
    entries.append(fromstring('<policyEntry queue=">"/>'))
    for entry in entries:
        entry.attrib |= {"queuePrefetch": "0", "topicPrefetch": "0", "durableTopicPrefetch": "0"}
        entry.attrib |= {"gcInactiveDestinations": "true", "inactiveTimeoutBeforeGC": "30000"}
        entry.attrib |= {"sendFailIfNoSpace": "true"}
        entry.extend([fromstring(ABORT_SLOW.format("")), fromstring(OWN_DLQ)])


def careless_and_bridged_to(url):
    """It discards dead letters, has no virtual topics, and shares the `network.>` queues with another broker."""

    def amend(broker):
        broker.attrib |= {"brokerName": "second", "useVirtualTopics": "false"}
        discarding = '<policyEntry queue=">"><deadLetterStrategy><discarding/></deadLetterStrategy></policyEntry>'
        broker.find(".//policyEntries").append(fromstring(discarding))
        bridge = f"""<networkConnectors><networkConnector uri="static:({url})" duplex="true">
          <dynamicallyIncludedDestinations><queue physicalName="network.>"/></dynamicallyIncludedDestinations>
        </networkConnector></networkConnectors>"""
        broker.append(fromstring(bridge))

    return amend
