"""The access rules, filters and citations of examples/community."""

import pytest

from tests.support.search import search_ids

MARA, INES, THEO, KOFI, LENA, RAVI = range(1, 7)


def list_users_with_results(app, q, types):
    return {user for user in range(1, 7) if search_ids(app, q, user, types=types)}


def test_example_has_no_warnings(community):
    assert [finding for finding in community[1].check().findings if finding.level != "note"] == []


def test_each_user_finds_only_permitted_documents(community):
    _, app = community
    bakers = {MARA, INES, THEO, LENA}
    for q, surface, expected in [
        ("thermometer", "message", bakers),
        ("pigeons", "message", {INES, KOFI}),  # another server
        ("invoice", "message", {MARA, LENA}),  # an attachment, in a private channel
        ("autumn", "message", {MARA, LENA}),  # a thread under it
        ("spelt", "message", bakers - {THEO}),  # denied to a role
        ("hydration", "message", {MARA, INES}),  # allowed to Lena's role, denied to her
        ("thursday", "message", {INES, THEO}),  # direct
        ("van", "message", {MARA, INES, KOFI}),  # group
        ("preheating", "message", {THEO}),  # saved
        ("download", "message", {MARA, THEO}),  # held
        ("watches", "message", set()),  # removed
        ("staff room", "channel", {MARA, LENA}),
        ("kofi", "member", {INES, KOFI}),
        ("ravi", "member", set()),
        ("sourdough", "course", bakers),
        ("croissants", "course", set()),
        ("kneading", "lesson", bakers),
        ("wholemeal", "lesson", {MARA, INES}),  # paid, and Lena's entitlement has expired
        ("scoring", "lesson", {MARA}),  # locked
        ("mortar", "lesson", set()),
        ("butter", "lesson", set()),
    ]:
        assert (q, list_users_with_results(app, q, surface)) == (q, expected)


def test_each_filter_selects_the_expected_messages(community):
    _, app = community
    for filters, expected in [
        ({"serverIds": 2}, {15}),
        ({"channelIds": [9, 10]}, {10, 11, 16, 17}),
        ({"fromUserIds": KOFI}, {15, 17}),
        ({"mentionedUserId": THEO}, {6}),
        ({"mentionedRoleId": 3}, {13}),
        ({"hasAttachments": True}, {2, 6, 14}),
        ({"parentChannelIds": 2}, {7, 8, 9}),
        ({"conversationKinds": "direct"}, {10, 11}),
    ]:
        assert search_ids(app, "", INES, types="message", filters=filters) == set(
            map(str, expected)
        )
    with pytest.raises(Exception, match="hasAttachments must be true or false"):
        search_ids(app, "", INES, filters={"hasAttachments": "maybe"})


def test_facets_sort_predicate_and_suggestions_follow_each_user(community):
    _, app = community

    def list_labels(user, facet):
        values = app.search("starter", actor=user, facets=[facet]).facets[facet].values
        return {value.label for value in values}

    def list_suggestions(q, user):
        return [suggestion.text for suggestion in app.suggest(q, actor=user).suggestions]

    shared_channels = {"#starter-help", "Grey liquid on top"}
    assert list_labels(MARA, "channelIds") == shared_channels | {"#swap-shop", "Autumn prices"}
    assert list_labels(THEO, "channelIds") == shared_channels | {
        "Direct messages",
        "Saved messages",
    }
    assert list_labels(THEO, "fromUserIds") == {"Mara", "Inés", "Theo"}
    assert list_labels(THEO, "serverIds") == {"Crumb Club"}
    results_by_likes = app.search("starter likes:>0", actor=INES, sort="mostLiked").results
    assert [result.id for result in results_by_likes] == ["2", "7", "4"]
    assert search_ids(app, "is:starred", THEO) == {"2", "8", "10"}
    assert list_suggestions("in:st", MARA) == ["in:staff-room", "in:starter-help", "in:students"]
    assert list_suggestions("in:st", THEO) == ["in:starter-help"]
    assert [list_suggestions("from:k", user) for user in (INES, THEO)] == [["from:kofi"], []]


def test_archived_message_keeps_its_id_and_sort_position(community):
    environment, app = community

    def search_message():
        [result] = app.search("varnish", actor=THEO).results
        return result.to_json()

    hot_result = search_message()
    assert {name: hot_result[name] for name in list(hot_result)[6:]} == {
        "messageId": "7",
        "channelId": "6",
        "serverId": "1",
        "orderCursor": "20260503075000000000-0000000000000000007",
        "sourceTier": "hot",
        "visibilityVersion": 1,
        "author": {"id": "3", "displayName": "Theo", "avatarUrl": "/avatars/3.png"},
        "channelName": "Grey liquid on top",
    }
    environment.execute("SELECT archive_messages(now())")
    assert search_message() == hot_result | {"sourceTier": "archive"}
    app.sync()
    assert search_message() == hot_result | {"sourceTier": "archive"}
    environment.execute("UPDATE archived_messages SET moderation = 'held' WHERE id = 7")
    assert search_message()["visibilityVersion"] == 2


def test_permission_change_needs_no_reindexing(community):
    environment, app = community
    assert list_users_with_results(app, "invoice", "message") == {MARA, LENA}
    environment.execute("INSERT INTO member_roles VALUES (3, 1, 2); UPDATE roles SET admin = false")
    assert list_users_with_results(app, "invoice", "message") == {THEO, LENA}
    assert environment.fetch_value("SELECT count(*) FROM sightline.outbox") == 0


def test_erasing_a_channel_erases_its_threads_and_messages(community):
    _, app = community
    assert app.erase("channel", 2, reason="moderated") == 6
    assert app.search("grey liquid", actor=1).results == []


def test_vault_cites_only_paid_and_unlocked_lessons(community):
    environment, app = community

    def list_citations(q, user, **options):
        return [
            (result.title, result.url)
            for result in app.search(q, actor=user, types="vault", **options).results
        ]

    comparison = "Where did she compare stiff and liquid starters?"
    assert list_citations(comparison, 2)[0] == (
        "Raising a starter",
        "/courses/2/transcripts/2?t=422",
    )
    assert list_citations("can I use an electric mixer", 3)[0] == (
        "Kneading",
        "/courses/1/transcripts/1?t=140",
    )
    assert (
        list_citations("why is my bread so heavy", 3)[0][1]
        == "/courses/1/lessons/8#dense-as-a-brick"
    )
    assert [bool(list_citations('"old socks"', user)) for user in (1, 2, 3, 4, 5)] == [
        1,
        1,
        0,
        0,
        0,
    ]
    assert [bool(list_citations('"razor"', user)) for user in (1, 2)] == [1, 0]
    assert list_citations('"pineapple"', 1) == []
    assert [title for title, _ in list_citations("pain", 1, filters={"languages": "fr"})] == [
        "Le pain de campagne"
    ]
    environment.execute("UPDATE lesson_materials SET approved = true")
    environment.execute("UPDATE courses SET title = 'Wild yeast' WHERE id = 2")
    app.sync()
    assert list_citations('"pineapple"', 1, filters={"sourceKinds": "document", "lessonIds": 3})
    assert environment.execute("SELECT DISTINCT surface FROM sightline.derivation") == [("vault",)]
