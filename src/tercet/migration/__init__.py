"""Moving a server from the `mcp` SDK or FastMCP: the table of names, and the rewrite."""

from typing import Literal

Place = Literal["import", "option", "member", "serving", "mount", "handler", "ctx", "ctx call"]

# The peers look these up on their server while it runs. Tercet does not, so one that a subclass
# overrides or a script assigns would do nothing. They are here so that checking loads no table.
HOOKS = (
    "list_tools call_tool list_resources list_resource_templates read_resource list_prompts "
    "get_prompt render_prompt get_tool get_tools get_resource get_resources get_prompts "
    "get_resource_template get_resource_templates _list_tools _call_tool _get_tool "
    "_list_resources _read_resource _list_resource_templates _list_prompts _get_prompt "
    "_mcp_list_tools _mcp_call_tool _mcp_list_resources _mcp_read_resource _mcp_list_prompts "
    "_mcp_get_prompt _list_tools_mcp _call_tool_mcp _list_resources_mcp _read_resource_mcp "
    "_list_prompts_mcp _get_prompt_mcp _handle_list_tools _handle_call_tool _handle_get_prompt "
    "_handle_list_prompts _handle_list_resources _handle_read_resource _on_list_tools "
    "_on_call_tool _on_read_resource _on_get_prompt _on_list_resources _on_list_prompts "
    "_on_list_resource_templates _on_complete _on_set_logging_level "
    "_handle_list_resource_templates _get_resource _get_resource_template _run_middleware "
    "_dispatch_component_middleware _check_resource_access _lookup_resource _read_from_providers "
    "_get_tool_by_hash get_tool_by_hash get_app_tool _setup_handlers _should_enable_component "
    "http_app streamable_http_app sse_app run_stdio_async run_http_async "
    "run_streamable_http_async run_sse_async auth middleware instructions"
)
