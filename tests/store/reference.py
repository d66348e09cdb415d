"""What filters mean, read row by row from docs/rows.md."""

import datetime as dt

from tests.search.reference import COMPARISONS


def matches(where, metadata, labels=(), distrusted=(), negated=False):
    """Whether a row matches. With `distrusted`, whether it does other than by lacking those."""

    def part(key, tests):
        if key == "$not":
            return not matches(tests, metadata, labels, distrusted, not negated)
        if key in ("$and", "$or"):
            inner = (matches(each, metadata, labels, distrusted, negated) for each in tests)
            return (all if key == "$and" else any)(inner)
        return _holds(values_at(key, metadata, labels), tests, key in distrusted, negated)

    return all(part(*item) for item in where.items())


def values_at(field, metadata, labels=()):
    """The scalars at a dotted path, or None if nothing is there."""
    found = _walk(metadata, field)
    return [*(found or ()), *labels] if field == "label" and labels else found


def _walk(value, path):
    if isinstance(value, list):
        inner = [found for item in value if (found := _walk(item, path)) is not None]
        return [scalar for found in inner for scalar in found] if inner or path is None else None
    if path is None:
        return None if value is None else [] if isinstance(value, dict) else [value]
    for key in sorted(value, key=len, reverse=True) if isinstance(value, dict) else ():
        if path == key or path.startswith(key + "."):
            found = _walk(value[key], None if path == key else path[len(key) + 1 :])
            if found is not None:
                return found
    return None


def _holds(values, tests, distrusted, negated):
    def test(name, operand):
        opposite = {"$ne": {"$eq": operand}, "$nin": {"$in": operand}, "$not": operand}
        if name == "$exists" and not operand:
            opposite[name] = {name: True}
        if name in opposite:
            return not _holds(values, opposite[name], distrusted, not negated)
        if distrusted and negated:
            return True
        if name == "$exists":
            return values is not None
        operands = operand if name == "$in" else [operand]
        compare = COMPARISONS["$eq" if name in ("$in", "$contains") else name]
        return any(_compares(compare, value, other) for value in values or () for other in operands)

    return all(
        test(*item) for item in (tests if isinstance(tests, dict) else {"$eq": tests}).items()
    )


def _compares(compare, value, operand):
    if isinstance(value, dt.date):
        if isinstance(operand, str) and operand[:1].isdigit():
            operand = dt.datetime.fromisoformat(operand)
        return isinstance(operand, dt.date) and compare(_instant(value), _instant(operand))
    same_kind = type(value) is type(operand) or {type(value), type(operand)} == {int, float}
    return same_kind and compare(value, operand)


def _instant(time):
    if not isinstance(time, dt.datetime):
        time = dt.datetime.combine(time, dt.time())
    return time if time.tzinfo else time.replace(tzinfo=dt.UTC)
