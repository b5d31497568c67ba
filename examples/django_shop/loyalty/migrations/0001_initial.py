import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Credit",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("customer", models.CharField(db_index=True, max_length=100)),
                ("points", models.PositiveIntegerField()),
                ("earned", models.DateTimeField(default=django.utils.timezone.now)),
            ],
        ),
    ]
