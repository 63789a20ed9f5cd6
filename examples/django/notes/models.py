from django.conf import settings
from django.db import models


class Team(models.Model):
    name = models.TextField()
    members = models.ManyToManyField(settings.AUTH_USER_MODEL)


class Tag(models.Model):
    name = models.TextField()


class Note(models.Model):
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE)
    team = models.ForeignKey(Team, models.SET_NULL, null=True)
    tags = models.ManyToManyField(Tag)
    title = models.TextField()
    body = models.TextField()
    is_draft = models.BooleanField(default=False)
    created = models.DateTimeField(auto_now_add=True)
