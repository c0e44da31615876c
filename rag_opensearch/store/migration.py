"""Reading the older index formats as the current one. None of it widens access.

Format 1 is an ingested index, and format 2 an attached one. Format 3 is either: its `source`
says which. Their mappings are strict, and the older ones lack some of `ADDED_FIELDS` until
`index_versions.upgrade` adds those, which an account that may only write cannot do.
"""

from collections.abc import Mapping
from typing import Any, Final

FORMAT: Final = 3
READABLE_FORMATS: Final = (1, 2, FORMAT)

_COPY_FIELDS: Final = ("total", "gap", "old_cuts")
_PLACE_FIELDS: Final = ("heading", "places")
_SOURCE_FIELDS: Final = ("url", "updated", "field")
_FILE_FIELDS: Final = ("file", "file_stamp", "own_acl")
_HOLD_FIELDS: Final = ("filing", "hold", "hidden")
ADDED_FIELDS: Final = {
    "passages": (*_COPY_FIELDS, *_PLACE_FIELDS, *_SOURCE_FIELDS),
    "records": ("origin", *_FILE_FIELDS, *_HOLD_FIELDS),
}


def migrate_meta(meta: Mapping[str, Any]) -> dict[str, Any]:
    """Return a passages index's `_meta` in the current format. KeyError if it is damaged."""
    if meta["format"] == FORMAT:
        return dict(meta)
    # An attached index that has lost its source must not be served unchecked.
    if meta["format"] == 2 and not meta["source"]:
        raise KeyError("source")
    kept = {key: value for key, value in meta.items() if key != "records_format"}
    return kept | {"format": FORMAT, "source": meta["source"] if meta["format"] == 2 else None}


def unmapped_fields(meta: Mapping[str, Any], properties: Mapping[str, Any]) -> frozenset[str]:
    """Return the `ADDED_FIELDS` that cannot be written, given the passages index's mapping."""
    if meta["format"] == FORMAT:
        return frozenset()
    return frozenset(
        (() if "total" in properties else _COPY_FIELDS)
        + (() if "places" in properties else _PLACE_FIELDS + _FILE_FIELDS)
        + (() if "url" in properties else _SOURCE_FIELDS)
        + (() if meta.get("records_format") == 2 else _HOLD_FIELDS)
        + (() if meta["format"] == 2 else ("origin",))
    )


def migrate_record(source: Mapping[str, Any]) -> dict[str, Any]:
    """Return a stored record in the current format, as the strictest that it could mean."""
    record, deleted = dict(source), source.get("deleted") is not False
    if source.get("file") and not source.get("filing"):
        # The options may have given the whole ACL. The empty `root` tells the guard of that doubt.
        acl = None if deleted else source.get("acl")
        lists: dict[str, Any] = {"grant_columns": [], "deny_columns": [], "exclude": []}
        record["filing"] = {"acl": acl, "shared": acl, "root": "", **lists}
    if deleted and source.get("revision") is None and source.get("generation", 0) > 1:
        record.setdefault("hold", "delete")  # An operator may have deleted it.
    return record


def fit_record(source: Mapping[str, Any], unmapped: frozenset[str]) -> dict[str, Any]:
    """Leave out the `unmapped` fields, so that `migrate_record` still finds a delete."""
    record = {key: value for key, value in source.items() if key not in unmapped}
    if source.get("hold") == "delete" and "filing" not in record:
        record.pop("hold", None)
        record["revision"] = None
    return record
