"""The two tables, as jmsframework.sql has them. docs/outbox.md describes each column."""

from django.db import models

from jmsframework.outbox.store import LONGEST_KEY


class OutboxMessage(models.Model):
    position = models.BigAutoField(primary_key=True)
    outbox_id = models.CharField(max_length=36)
    version = models.SmallIntegerField()
    created_ms = models.BigIntegerField()
    destination = models.TextField()
    headers = models.TextField()
    properties = models.BinaryField()
    body = models.BinaryField(null=True)
    claimed_by = models.CharField(max_length=36, null=True)
    claimed_until_ms = models.BigIntegerField(default=0, db_default=0)
    error = models.TextField(null=True)

    class Meta:
        db_table = "jms_outbox"
        default_permissions = ()


class InboxEntry(models.Model):
    pk = models.CompositePrimaryKey("consumer", "message_id", "body_hash")
    consumer = models.CharField(max_length=LONGEST_KEY)
    message_id = models.CharField(max_length=LONGEST_KEY)
    body_hash = models.BigIntegerField()
    keep_until_ms = models.BigIntegerField()

    class Meta:
        db_table = "jms_inbox"
        default_permissions = ()
        indexes = (models.Index(fields=["keep_until_ms"], name="ix_jms_inbox_keep_until_ms"),)
