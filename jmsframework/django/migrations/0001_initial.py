"""The outbox's and the inbox's tables."""

from typing import Any

from django.db import migrations, models


def set_mysql_options(_apps: object, editor: Any) -> None:
    """A server's own defaults may be MyISAM, latin1, and a collation that ignores case."""
    if editor.connection.vendor == "mysql":
        for table in ("jms_outbox", "jms_inbox"):
            editor.execute(f"ALTER TABLE {table} ENGINE=InnoDB, CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_bin")


class Migration(migrations.Migration):
    initial = True

    operations = (
        migrations.CreateModel(
            name="OutboxMessage",
            fields=[
                ("position", models.BigAutoField(primary_key=True, serialize=False)),
                ("outbox_id", models.CharField(max_length=36)),
                ("version", models.SmallIntegerField()),
                ("created_ms", models.BigIntegerField()),
                ("destination", models.TextField()),
                ("headers", models.TextField()),
                ("properties", models.BinaryField()),
                ("body", models.BinaryField(null=True)),
                ("claimed_by", models.CharField(max_length=36, null=True)),
                ("claimed_until_ms", models.BigIntegerField(default=0, db_default=0)),
                ("error", models.TextField(null=True)),
            ],
            options={"db_table": "jms_outbox", "default_permissions": ()},
        ),
        migrations.CreateModel(
            name="InboxEntry",
            fields=[
                ("pk", models.CompositePrimaryKey("consumer", "message_id", "body_hash", serialize=False)),
                ("consumer", models.CharField(max_length=255)),
                ("message_id", models.CharField(max_length=255)),
                ("body_hash", models.BigIntegerField()),
                ("keep_until_ms", models.BigIntegerField()),
            ],
            options={
                "db_table": "jms_inbox",
                "default_permissions": (),
                "indexes": [models.Index(fields=["keep_until_ms"], name="ix_jms_inbox_keep_until_ms")],
            },
        ),
        migrations.RunPython(
            set_mysql_options, migrations.RunPython.noop, atomic=False, hints={"model_name": "outboxmessage"}
        ),
    )
