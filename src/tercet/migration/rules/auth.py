"""Token verifiers, and the tokens that they make."""

import libcst as cst

from tercet.migration.codebase import Referent
from tercet.migration.editor import Editor
from tercet.migration.rules import calls
from tercet.migration.source import arguments, is_constant, last_name

_SETTINGS = {"issuer_url", "resource_server_url", "required_scopes"}
_TOKEN = {"token", "client_id", "scopes", "expires_at", "subject", "claims", "resource"}
_SCOPES = "A token without the required scopes now sees an empty server, where it got 403."
_JWT = "A JWT must now have an expiry, and this server's audience. Give public_url= too."


def move(editor: Editor) -> None:
    file = editor.file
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
            caller = f"None if {ctx}.caller.is_local else {ctx}.caller"
            is_alone = isinstance(file.parents[call], cst.Assign | cst.AnnAssign | cst.Return)
            editor.put(call, caller if is_alone else f"({caller})")
    for member in file.all(cst.Attribute):
        owner = editor.resolve(member.value)
        if member.attr.value == "verify_token" and owner and _is_verifier(editor, owner.owner):
            editor.change(member, attr=cst.Name("verify"))
        elif owner and owner.kind == "object" and owner.name == "AccessToken":
            _token_member(editor, member)
    for annotation in file.all(cst.Annotation):
        for node in file.references(annotation):
            new = {"AccessToken": "Caller", "TokenVerifier": "Verifier"}.get(editor.peer_name(node))
            if new:
                editor.put(node, editor.need(new))


def move_options(
    editor: Editor, call: cst.Call, server: Referent, found: dict[str, cst.Arg]
) -> None:
    """`token_verifier=` with `auth=AuthSettings(...)`. What is left is refused at run time."""
    given, verifier = found.get("auth"), found.get("token_verifier")
    if given is None or is_constant(given.value, "None"):
        return
    if server.peer == "fastmcp":
        made = editor.resolve(given.value)
        if not (made and (made.kind == "object" or _is_verifier(editor, made.owner))):
            editor.unmoved(given, "import", "TokenVerifier")
        return
    settings = calls.inlined(editor, given.value, "AuthSettings")
    assigned = calls.assignment(editor, call)
    options = arguments(settings) if settings else {}
    made = verifier and editor.resolve(verifier.value)
    is_known = made and _is_verifier(editor, made.owner)
    if not (verifier and is_known and settings and assigned) or options.keys() - _SETTINGS:
        editor.unmoved(given, "import", "AuthSettings")
        return
    (line, target), name = assigned, editor.file.code(verifier.value)
    values = {
        key: editor.file.code(arg.value)
        for key, arg in options.items()
        if not is_constant(arg.value, "None")
    }
    if isinstance(verifier.value, cst.Call):
        code, name = name, calls.fresh_name(editor, "verifier")
        editor.insert(line, f"{name} = {code}", before=True)
    if "issuer_url" in values:
        editor.insert(line, f"{name}.issuer = str({values['issuer_url']})", before=True)
    editor.put(given.value, name)
    editor.drop(verifier)
    if "resource_server_url" in values:
        editor.add_argument(call, f"public_url=str({values['resource_server_url']})")
    if "required_scopes" in values:
        rule = f"ctx.caller.holds(frozenset({values['required_scopes']} or ()))"
        if isinstance(options["required_scopes"].value, cst.List):
            rule = rule.replace(" or ())", ")")
        editor.insert(line, f"{target}.visible(lambda entry, ctx: {rule})")
        editor.notice(options["required_scopes"], _SCOPES)
    calls.remove_if_unused(editor, settings)


def _is_verifier(editor: Editor, kind: Referent | None) -> bool:
    """Whether it is a class of the project's that can move: FastMCP's base does work of its own."""
    if kind is None:
        return False
    bases = list(editor.codebase.bases(kind))
    peers = [base for base in bases if base.is_foreign]
    own = [(base.file, base.node) for base in bases if base.file and base.node]
    if [base.last for base in peers] != ["TokenVerifier"]:
        has_method = any(file.bindings.get((node, "verify_token")) for file, node in own)
        is_typed = any(
            b.imported.endswith(".AccessToken")
            for f, _ in own
            for b in f.lookup("AccessToken", f.module)
        )
        return not peers and has_method and is_typed
    if peers[0].peer != "fastmcp":
        return True
    made = [
        call
        for _, call in editor.codebase.calls.get(
            last_name(getattr(kind.node, "name", kind.node)), ()
        )
    ]  # type: ignore[arg-type]
    passes_on = [
        c for f, n in own for c in f.inside(n, cst.Call) if last_name(c.func) == "__init__"
    ]
    has_init = any(file.bindings.get((node, "__init__")) for file, node in own)
    return not any(call.args for call in (passes_on if has_init else made))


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
        editor.put(
            found["subject"].value, f"{{}} or {_braced(editor, client)}", found["subject"].value
        )
    else:
        editor.name_argument(client, "subject")
        editor.notice(client, "Callers with one client_id are one caller, and share their state.")


def _braced(editor: Editor, arg: cst.Arg) -> str:
    return editor.file.code(arg.value).replace("{", "{{").replace("}", "}}")


def _token_member(editor: Editor, member: cst.Attribute) -> None:
    name = member.attr.value
    made = [arguments(call) for _, call in editor.codebase.calls.get("AccessToken", ())]
    if name == "client_id" and made and not any("subject" in each for each in made):
        editor.change(member, attr=cst.Name("subject"))
    elif name == "client_id":
        editor.problem(member, '`.subject`, or `.claims["client_id"]`')
    elif name == "scopes":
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
