"""Token verifiers, and the tokens that they make."""

import libcst as cst

from tercet.migration.codebase import Referent
from tercet.migration.editor import Editor
from tercet.migration.rules import calls
from tercet.migration.source import arguments, is_constant, last_name, text_of
from tercet.migration.table import MODULE_FIXES

_SETTINGS = {"issuer_url", "resource_server_url", "required_scopes"}
_TOKEN = {"token", "client_id", "scopes", "expires_at", "subject", "claims", "resource"}
_NOT_KEPT = ("token", "client_id", "resource")
_GUARDS = ("required_scopes", "get_middleware", "get_routes", "get_well_known_routes")
_TYPES = {"AccessToken": "Caller", "TokenVerifier": "Verifier"}
_SCOPES = "A token without the required scopes now sees an empty server, where it got 403."
_SCOPES_BY_HAND = "`auth=` with a verifier that returns None for a token without these scopes"
_JWT = "A JWT must now have an expiry, and this server's audience. Give public_url= too."


def move(editor: Editor) -> None:
    file = editor.file
    if any(each.imported.endswith(".OAuthAuthorizationServerProvider") for each in file.imports):
        return  # a server that issues tokens needs the peer's own, and is reported for that
    for node in file.all(cst.ClassDef):
        if _is_verifier(editor, Referent("definition", file=file, node=node)):
            _verifier(editor, node)
    for call in file.all(cst.Call):
        name = editor.peer_name(call.func)
        if name == "AccessToken":
            _token(editor, call)
        elif name == "JWTVerifier":
            _jwt(editor, call)
        elif name == "get_access_token" and (ctx := calls.context_name(editor, call)):
            caller = f"{ctx}.caller if {ctx}.caller.is_verified else None"
            is_alone = isinstance(file.parents[call], cst.Assign | cst.AnnAssign | cst.Return)
            editor.put(call, caller if is_alone else f"({caller})")
    for member in file.all(cst.Attribute):
        owner = editor.resolve(member.value)
        if member.attr.value == "verify_token" and _is_verifier(editor, _class_of(editor, member)):
            editor.change(member, attr=cst.Name("verify"))
        elif owner and owner.kind == "object" and owner.name == "AccessToken":
            _token_member(editor, member)
        elif owner and owner.name == "Caller" and member.attr.value in _NOT_KEPT:
            _token_member(editor, member)  # which an earlier run reported
    for reference in file.annotation_references():
        if new := _TYPES.get(editor.peer_name(reference)):
            editor.put(reference, editor.need(new))


def move_options(
    editor: Editor, call: cst.Call, server: Referent, found: dict[str, cst.Arg]
) -> None:
    """`token_verifier=` with `auth=AuthSettings(...)`. What is left is refused at run time."""
    given, verifier = found.get("auth"), found.get("token_verifier")
    if given is None or is_constant(given.value, "None"):
        return
    if server.peer == "fastmcp":
        made = editor.resolve(given.value)
        is_other = made and made.kind == "object" and made.name != "JWTVerifier"
        if is_other or not (made and (made.kind == "object" or _is_verifier(editor, made.owner))):
            editor.problem(given, MODULE_FIXES["auth"])
        return
    settings = calls.inlined(editor, given.value, "AuthSettings")
    assigned = calls.assignment(editor, call)
    options = arguments(settings) if settings else {}
    made = editor.resolve(verifier.value) if verifier else None
    if (checks := options.get("validate_token_resource")) and is_constant(checks.value, "False"):
        del options["validate_token_resource"]
    # The issuer is about to be set on the verifier, which must have no use of its own for it.
    is_known = (
        made and _is_verifier(editor, made.owner) and not editor.codebase.binds(made, "issuer")
    )
    # A visibility rule guards entries, and these can answer without one.
    if "required_scopes" in options and found.keys() & {"extensions", "middleware"}:
        editor.problem(given, _SCOPES_BY_HAND)
        return
    if not (verifier and is_known and settings and assigned) or options.keys() - _SETTINGS:
        editor.unmoved(given, "import", "AuthSettings")
        return
    (line, target), name = assigned, editor.file.code(verifier.value)
    values = {
        key: editor.file.code(arg.value)
        for key, arg in options.items()
        if not is_constant(arg.value, "None")
    }
    if not isinstance(verifier.value, cst.Name | cst.Attribute):
        code, name = name, calls.fresh_name(editor, "verifier")
        editor.insert(line, f"{name} = {code}", before=True)
    if "issuer_url" in values:
        editor.insert(line, f"{name}.issuer = str({values['issuer_url']})", before=True)
    editor.put(given.value, name)
    editor.drop(verifier)
    if "resource_server_url" in values:
        editor.add_argument(call, f"public_url=str({values['resource_server_url']})")
    if "required_scopes" in values:
        needed = values["required_scopes"]
        if not isinstance(options["required_scopes"].value, cst.List):
            needed = f"({needed}) or ()"
        # Not `holds`, for which "a:*" would grant "a:b".
        rule = f"ctx.caller.is_local or ctx.caller.scopes.issuperset({needed})"
        editor.insert(line, f"{target}.visible(lambda entry, ctx: {rule})")
        editor.notice(options["required_scopes"], _SCOPES)
    calls.remove_if_unused(editor, settings)


def _class_of(editor: Editor, member: cst.Attribute) -> Referent | None:
    """The project's class whose member this is: through an instance, `super()` or its name."""
    if isinstance(member.value, cst.Call) and last_name(member.value.func) == "super":
        return Referent(
            "definition", file=editor.file, node=editor.file.enclosing(member, cst.ClassDef)
        )
    found = editor.resolve(member.value)
    return found and (found.owner or found)


def _is_verifier(editor: Editor, kind: Referent | None) -> bool:
    """Whether it is a class of the project's that can move."""
    if kind is None or not (kind.file and isinstance(kind.node, cst.ClassDef)):
        return False
    if editor.codebase.binds(kind, "verify"):  # which the renamed method would replace
        return False
    bases = list(editor.codebase.bases(kind))
    peers = [base for base in bases if base.is_foreign]
    if not peers:  # the SDK asks only for the method
        is_typed = any(each.imported.endswith(".AccessToken") for each in kind.file.imports)
        return is_typed and (kind.node, "verify_token") in kind.file.bindings
    if [base.last for base in peers] != ["TokenVerifier"]:
        return False
    # FastMCP's base class enforces its arguments, such as required_scopes=.
    made = [call for _, call in editor.codebase.calls.get(kind.node.name.value, ())]
    if editor.codebase.member(kind, "__init__"):
        made = [
            call
            for base in bases
            if base.file and base.node
            for call in base.file.inside(base.node, cst.Call)
            if last_name(call.func) == "__init__"
        ]
    has_guards = editor.codebase.binds(kind, *_GUARDS) or editor.codebase.assigns("required_scopes")
    return peers[0].peer != "fastmcp" or not (has_guards or any(call.args for call in made))


def _verifier(editor: Editor, node: cst.ClassDef) -> None:
    for base in node.bases:
        if editor.peer_name(base.value) == "TokenVerifier":
            editor.drop(base)
    for binding in editor.file.bindings.get((node, "verify_token"), ()):
        editor.change(binding.node, name=cst.Name("verify"))


def _token(editor: Editor, call: cst.Call) -> None:
    found = arguments(call)
    if found.keys() - _TOKEN or "client_id" not in found:
        return
    editor.put(call.func, editor.need("Caller"))
    for name in found.keys() & {"token", "resource"}:
        editor.drop(found[name])
    client = found["client_id"]
    if "subject" in found:
        editor.drop(client)
        if _claims_the_client(editor):
            claims = f'{{"client_id": {editor.file.code(client.value)}}}'
            editor.add_argument(call, f"claims={claims}")
        if not text_of(subject := found["subject"].value):
            fallback = editor.file.code(client.value).replace("{", "{{").replace("}", "}}")
            editor.put(subject, f"{{}} or {fallback}", subject)
    else:
        editor.name_argument(client, "subject")
        editor.notice(client, "Callers with one client_id are one caller, and share their state.")


def _claims_the_client(editor: Editor) -> bool:
    """Whether `client_id` is read, and can be kept in claims that the project does not use."""
    codebase = editor.codebase
    made = [arguments(call).keys() for _, call in codebase.calls.get("AccessToken", ())]
    read = {each.attr.value for file in codebase.files for each in file.all(cst.Attribute)}
    is_plain = all({"subject", "client_id"} <= keys <= _TOKEN - {"claims"} for keys in made)
    is_ours = bool(made) and "JWTVerifier" not in codebase.calls
    return is_ours and is_plain and "client_id" in read and "claims" not in read


def _token_member(editor: Editor, member: cst.Attribute) -> None:
    name, above = member.attr.value, editor.file.parents[member]
    everywhere = editor.codebase.calls.get("AccessToken", [])
    made = [each for each in everywhere if each[0] is editor.file] or everywhere
    if name == "client_id" and made and not any("subject" in arguments(call) for _, call in made):
        editor.change(member, attr=cst.Name("subject"))
    elif name == "client_id" and _claims_the_client(editor):
        quote = editor.file.free_quote(member)
        editor.put(member, f"{{}}.claims[{quote}client_id{quote}]", member.value)
    elif name == "client_id":
        editor.problem(member, '`.subject`, or `.claims["client_id"]`')
    elif name == "scopes":  # a set now
        call = editor.file.parents[above]
        is_sorted = isinstance(call, cst.Call) and last_name(call.func) in ("sorted", "set")
        if not is_sorted and not isinstance(above, cst.ComparisonTarget):
            editor.put(member, "sorted({})", member)
            editor.notice(member, "A caller's scopes now come in sorted order.")
    elif name not in ("claims", "expires_at", "subject"):
        editor.unmoved(member, "import", "AccessToken")


def _jwt(editor: Editor, call: cst.Call) -> None:
    found = arguments(call)
    if found.keys() == {"jwks_uri", "issuer", "audience"}:
        editor.put(call.func, editor.need("JWTAuth"))
        editor.name_argument(found["jwks_uri"], "jwks_url")
        editor.notice(call, _JWT)
