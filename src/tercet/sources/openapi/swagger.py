"""Swagger 2.0's operations, in the form of OpenAPI 3."""

from tercet.protocol.untrusted import list_of, object_of
from tercet.sources.openapi.documents import Json, spelled, text

INNER_STYLES = "x-inner-styles"  # OpenAPI 3 has no way to say this

_FORM, _MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
_STYLES = {"ssv": "spaceDelimited", "pipes": "pipeDelimited", "tsv": "tabDelimited"}


def server_in(root: Json) -> str:
    schemes = list_of(root.get("schemes"))
    scheme = "http" if "http" in schemes and "https" not in schemes else "https"
    return f"{scheme}://{root['host']}{text(root.get('basePath'))}" if root.get("host") else ""


def upgraded(operation: Json, root: Json) -> Json:
    """`operation` has its parameters resolved."""
    consumes = [
        each for each in list_of(operation.get("consumes", root.get("consumes"))) if text(each)
    ]
    parameters, form, body = [], {}, None
    for given in operation["parameters"]:
        if given.get("in") == "body":
            kinds = [each for each in consumes if each != _MULTIPART] or ["application/json"]
            body = given | {"content": {kind: {"schema": given.get("schema")} for kind in kinds}}
        elif given.get("in") == "formData":
            form[spelled(given.get("name"))] = given
        else:
            parameters.append(given | _style(given))
    if form:
        has_file = any(each.get("type") == "file" for each in form.values())
        is_multipart = has_file or (_MULTIPART in consumes and _FORM not in consumes)
        required = [name for name, each in form.items() if each.get("required") is True]
        media = {
            "schema": {"properties": form, "required": required},
            "encoding": {name: _style(each) for name, each in form.items()},
        }
        body = {
            "required": bool(required),
            "content": {_MULTIPART if is_multipart else _FORM: media},
        }
    inherited = {"produces": root.get("produces")}
    return inherited | operation | {"parameters": parameters, "requestBody": body}


def _style(parameter: Json) -> Json:
    name = text(parameter.get("collectionFormat"))
    inner, items = [], parameter
    while (items := object_of(items.get("items"))).get("type") == "array":
        inner.append(_STYLES.get(text(items.get("collectionFormat")), "form"))
    return {"style": _STYLES.get(name), "explode": name == "multi", INNER_STYLES: inner}
