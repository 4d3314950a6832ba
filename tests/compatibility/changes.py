"""What a program that was written against one OpenAPI spec would find broken in another."""

LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems")
UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")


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
        if not sent and "null" in map(_kind, news) and "null" not in map(_kind, olds):
            yield f"{where} may now be null"
        for before in olds:
            alike = [after for after in news if _kind(after) in (_kind(before), None)]
            verdicts = [list(self._choice(where, before, after, sent, (*path, pair))) for after in alike]
            yield from min(verdicts, key=len, default=[f"{where} can no longer be {_kind(before) or 'anything'}"])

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
        if "items" in old:
            yield from self.schema(f"{where}[]", old["items"], new.get("items", {}), sent, path)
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
    if "$ref" in schema:
        return _choices(components[schema["$ref"].rpartition("/")[2]], components)
    if union := schema.get("anyOf") or schema.get("oneOf"):
        return [choice for member in union for choice in _choices(member, components)]
    return [schema]


def _kind(schema):
    return schema.get("type") or ("string" if "enum" in schema else None)
