from django.contrib.auth.models import User

from notes.models import Note, Tag, Team
from notes.search import notes
from sightline.contrib.django.testing import SearchTestCase


class NoteSearchTests(SearchTestCase):
    fixtures = ("sample",)

    def test_team_member_finds_a_note_until_removed(self):
        user = User.objects.get(username="user1")
        self.assertEqual([note.title for note in notes.search("mount", user=user)], ["Backup disk"])
        Team.objects.get().members.remove(user)
        self.assertEqual(list(notes.search("mount", user=user)), [])

    def test_new_note_is_found_by_its_tag(self):
        user = User.objects.get(username="user1")
        note = Note.objects.create(owner=user, title="Router")
        note.tags.add(Tag.objects.create(name="network"))
        self.assertEqual(list(notes.search("network", user=user)), [note])

    def test_page_and_api_search_as_the_signed_in_user(self):
        self.client.force_login(User.objects.get(username="user1"))
        self.assertContains(self.client.get("/?q=mount"), "storage (1)")
        results = self.client.get("/search/api/v1/search?q=mount").json()["results"]
        self.assertEqual([result["title"] for result in results], ["Backup disk"])
