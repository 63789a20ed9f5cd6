from notes.models import Note
from sightline.contrib.django import register

notes = register(
    Note.objects.filter(is_draft=False),
    title="title",
    text=["body", "tags__name"],
    time="created",
    readers=["owner", "team__members"],
    filters=["tags"],
    facets=["tags"],
    facet_labels={"tags": "tags__name"},
)
