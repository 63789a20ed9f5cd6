"""Deletes from the index directory the installations that no database can use any more."""

from typing import NamedTuple

from sightline.engines.directory import IndexDirectory
from sightline.postgres import installation
from sightline.postgres.installation import ServerIdentity
from sightline.postgres.transaction import Transaction


class DatabaseLabel(NamedTuple):
    """The database of an installation, as its lock file records it."""

    cluster_key: str
    database_oid: str
    # The installations that it was copied from. A physical copy at its original's address has the
    # same cluster key and oid, so only these tell it from a new installation in that database.
    ancestor_ids: frozenset[str]

    @classmethod
    def parse_text(cls, text: str) -> "DatabaseLabel":
        cluster_key, database_oid, *ancestor_ids = text.split() if " " in text else ("", "")
        return cls(cluster_key, database_oid, frozenset(ancestor_ids))

    def format_text(self) -> str:
        return " ".join([self.cluster_key, self.database_oid, *sorted(self.ancestor_ids)])


def build_label(
    tx: Transaction, directory: IndexDirectory, installation_id: str, server: ServerIdentity
) -> DatabaseLabel:
    """Return the label of `installation_id` on `server`.

    It keeps the ancestors of its stored label, since `fork` deletes their rows in Postgres.
    """
    stored = DatabaseLabel.parse_text(directory.list_installations().get(installation_id, ""))
    originals = {o.installation_id for o in installation.list_orphans(tx) if not o.is_obsolete}
    ancestor_ids = stored.ancestor_ids | originals
    return DatabaseLabel(server.cluster_key, str(server.database_oid), ancestor_ids)


def delete_obsolete_indexes(
    tx: Transaction,
    directory: IndexDirectory,
    directory_id: str,
    server: ServerIdentity,
    own_label: DatabaseLabel,
    own_id: str,
    is_index_owner: bool,
) -> None:
    """Delete the obsolete orphans in `directory`, and the installations whose database on `server`
    was dropped or now holds the unrelated installation `own_id`.

    Those of `own_id` itself are kept if `is_index_owner`.
    """
    orphans = [
        orphan
        for orphan in installation.list_orphans(tx)
        if orphan.is_obsolete and orphan.directory_id == directory_id
    ]
    obsolete_ids = {orphan.installation_id for orphan in orphans}
    other_oids = set(map(str, server.other_database_oids))
    for installation_id, text in directory.list_installations().items():
        label = DatabaseLabel.parse_text(text)
        is_copy_or_original = (
            installation_id != own_id
            and label.database_oid == own_label.database_oid
            and (label.ancestor_ids | {installation_id}) & (own_label.ancestor_ids | {own_id})
        )
        is_on_server = label.cluster_key == own_label.cluster_key
        if is_on_server and label.database_oid not in other_oids and not is_copy_or_original:
            obsolete_ids.add(installation_id)
    if is_index_owner:
        obsolete_ids.discard(own_id)
    for installation_id in obsolete_ids:
        directory.delete_installation(installation_id)
    installation.delete_orphans(tx, orphans)
