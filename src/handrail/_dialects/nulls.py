"""Where, in a value, a null stands for a key that was left out."""

from __future__ import annotations

from dataclasses import dataclass, field

from handrail._dialects.forms import Form, Place, inexpressible

_MOST_MAPS = 5000


@dataclass(eq=False)
class NullMap:
    """For one place: the keys whose null means `absent`, and the maps of what lies below."""

    absent: set[str] = field(default_factory=set)
    members: dict[str, NullMap] = field(default_factory=dict, repr=False)
    items: NullMap | None = field(default=None, repr=False)


def map_nulls(root: Place) -> NullMap | None:
    """The branches of a union share one map, so that a reply can be undone as it streams."""
    maps: dict[frozenset[Form], NullMap] = {}
    waiting: list[frozenset[Form]] = []

    def map_of(places: list[Place]) -> NullMap:
        forms = frozenset(f for p in places for f in p.forms if f.kind in ("object", "array"))
        if forms not in maps:
            if len(maps) > _MOST_MAPS:
                raise inexpressible("", "has too many combinations")
            maps[forms] = NullMap()
            waiting.append(forms)
        return maps[forms]

    first = map_of([root])
    while waiting:
        forms = waiting.pop()
        here = maps[forms]
        objects = [form for form in forms if form.kind == "object"]
        for key in {key for form in objects for key in form.properties}:
            holders = [form for form in objects if key in form.properties]
            places = [form.properties[key] for form in holders]
            here.members[key] = map_of(places)
            if any(_null_means_absent(form, key) for form in holders):
                if any(place.admits_null for place in places):
                    raise inexpressible(places[0].path, "may be null or absent")
                here.absent.add(key)
        if arrays := [form.any_item for form in forms if form.kind == "array"]:
            here.items = map_of(arrays)
    return first if any(each.absent for each in maps.values()) else None


def _null_means_absent(form: Form, key: str) -> bool:
    place = form.properties[key]
    return key not in form.required and bool(place.forms) and not place.admits_null
