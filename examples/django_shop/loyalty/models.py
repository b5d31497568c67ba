from django.db import models
from django.utils import timezone


class Credit(models.Model):
    customer = models.CharField(max_length=100, db_index=True)
    points = models.PositiveIntegerField()
    earned = models.DateTimeField(default=timezone.now)
