"""What a program that was written against one OpenAPI spec would find broken in another."""

LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
# Whether one of these admits all that another did is hard to tell, so any change counts.
RULES = ("pattern", "format", "multipleOf", "uniqueItems")
INNER = {"items": "[]", "additionalProperties": ".*", "propertyNames": " keys"}
JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}


def breaks(old, new):
    comparison = Comparison(old, new)
    for path, operations in old["paths"].items():
        for method, operation in operations.items():
            where = f"{method.upper()} {path}"
            if method in new["paths"].get(path, {}):
                yield from comparison.operation(where, operation, new["paths"][path][method])
            else:
                yield f"{where} is gone"


class Comparison:
    def __init__(self, old, new):
        self.old, self.new = old["components"]["schemas"], new["components"]["schemas"]

    def operation(self, where, old, new):
        if lost := set(old["x-scopes"]) - set(new["x-scopes"]):
            yield f"{where} no longer takes the scope {min(lost)}"
        yield from self.schema(f"{where} parameters", _parameters(old), _parameters(new), sent=True)
        for part, sent, before, after in [
            ("request", True, old.get("requestBody", {}), new.get("requestBody", {})),
            ("reply", False, old["responses"]["200"], new["responses"]["200"]),
        ]:
            for media_type, media in before.get("content", {}).items():
                if media_type in after.get("content", {}):
                    yield from self.schema(
                        f"{where} {part}", media["schema"], after["content"][media_type]["schema"], sent
                    )
                else:
                    yield f"{where} {part} is no longer {media_type}"

    def schema(self, where, old, new, sent, path=()):
        """What was `sent` must still be accepted. A reply must keep its fields, their types and their presence."""
        if (pair := (old.get("$ref"), new.get("$ref"))) in path and any(pair):
            return
        olds, news = _choices(old, self.old), _choices(new, self.new)
        unmatched = list(news)

        def compare(before, after):
            return list(self._choice(where, before, after, sent, (*path, pair)))

        for before in olds:
            alike = [after for after in news if _covers(after, before) and _same_variant(before, after)]
            verdicts = [(compare(before, after), after) for after in alike]
            lost = [f"{where} can no longer be {_kind(before) or 'anything'}"], None
            verdict, match = min(verdicts, key=lambda one: len(one[0]), default=lost)
            unmatched = [after for after in unmatched if after is not match]
            yield from verdict
        for after in [] if sent else news:
            if not (alike := [before for before in olds if _covers(before, after)]):
                yield f"{where} may now be {_kind(after) or 'anything'}"
            elif after in unmatched and _kind(after) != "object":  # Programs skip the variants that they do not know.
                yield from min((compare(before, after) for before in alike), key=len)

    def _choice(self, where, old, new, sent, path):
        for name, field in old.get("properties", {}).items():
            if name in new.get("properties", {}):
                yield from self.schema(f"{where}.{name}", field, new["properties"][name], sent, path)
            else:
                yield f"{where}.{name} is gone"
        before, after = set(old.get("required", [])), set(new.get("required", []))
        for name in sorted(after - before if sent else (before - after) & set(new.get("properties", []))):
            if sent or "default" not in new["properties"][name]:
                yield f"{where}.{name} is {'now' if sent else 'no longer'} required"
        for keyword, suffix in INNER.items():
            before, after = old.get(keyword, True), new.get(keyword, True)
            if before is False or before is after is True or (before is True and not sent):
                continue
            if after is False:
                yield f"{where}{suffix} is {'now refused' if sent else 'gone'}"
            else:
                before, after = ({} if inner is True else inner for inner in (before, after))
                yield from self.schema(where + suffix, before, after, sent, path)
        for rule in RULES:
            if sent and new.get(rule) and new[rule] != old.get(rule):
                yield f"{where} has a new {rule}"
        if sent and "enum" in new and ("enum" not in old or any(value not in new["enum"] for value in old["enum"])):
            yield f"{where} takes fewer values"
        for bounds, sign in ((LOWER_BOUNDS, 1), (UPPER_BOUNDS, -1)):
            for bound in bounds:
                if sent and bound in new and (bound not in old or sign * new[bound] > sign * old[bound]):
                    yield f"{where} has a stricter {bound}"


def _parameters(operation):
    parameters = operation.get("parameters", [])
    return {
        "type": "object",
        "properties": {parameter["name"]: parameter["schema"] for parameter in parameters},
        "required": [parameter["name"] for parameter in parameters if parameter.get("required")],
    }


def _choices(schema, components):
    """The alternatives that a schema allows, each of one type and with the keywords that stood beside it."""
    rest = dict(schema)
    if reference := rest.pop("$ref", None):
        members = [components[reference.rpartition("/")[2]]]
    elif isinstance(rest.get("type"), list):
        members = [{"type": kind} for kind in rest.pop("type")]
    elif "const" in rest:
        members = [{"enum": [rest.pop("const")]}]
    elif "enum" in rest and "type" not in rest:
        values = {}
        for value in rest.pop("enum"):
            values.setdefault(JSON_TYPES[type(value)], []).append(value)
        members = [{"type": kind, "enum": values[kind]} for kind in values]
    elif not (members := rest.pop("anyOf", None) or rest.pop("oneOf", None)):
        return [schema]
    return [choice for member in members for choice in _choices(member | rest, components)]


def _kind(schema):
    return schema.get("type")


def _covers(wide, narrow):
    return _kind(wide) in (_kind(narrow), None) or (_kind(wide), _kind(narrow)) == ("number", "integer")


def _same_variant(old, new):
    """Without this, a variant's break would hide behind another variant that has the same fields."""
    before, after = (schema.get("properties", {}).get("type", {}).get("enum") for schema in (old, new))
    return not (before and after) or any(tag in after for tag in before)
