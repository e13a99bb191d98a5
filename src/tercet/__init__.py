"""Build, ship and vet Model Context Protocol servers."""

import gc
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tercet.app import MCPServer
    from tercet.auth.caller import Caller, NoAuth
    from tercet.auth.introspection import IntrospectionAuth
    from tercet.auth.jwt import JWTAuth
    from tercet.auth.keys import APIKeys
    from tercet.client.client import Client
    from tercet.client.errors import ClientError
    from tercet.hosts.connector import connector
    from tercet.protocol.content import (
        Annotations,
        AssistantMessage,
        Audio,
        AudioContent,
        BlobResourceContents,
        CallToolResult,
        Completion,
        EmbeddedResource,
        Icon,
        Image,
        ImageContent,
        Message,
        ResourceLink,
        ResourceRef,
        TextContent,
        TextResourceContents,
        ToolAnnotations,
        UserMessage,
    )
    from tercet.protocol.errors import DefinitionError, MCPError, ResourceNotFoundError, ToolError
    from tercet.server.completion import (
        CompletionArgument,
        CompletionContext,
        PromptReference,
        ResourceTemplateReference,
    )
    from tercet.server.context import Context
    from tercet.server.questions import Confirm, Elicit, ElicitUrl, ListRoots, Sample
    from tercet.server.settings import Cache, Limits
    from tercet.signatures.markers import Depends, Header

__all__ = [
    "APIKeys",
    "Annotations",
    "AssistantMessage",
    "Audio",
    "AudioContent",
    "BlobResourceContents",
    "Cache",
    "CallToolResult",
    "Caller",
    "Client",
    "ClientError",
    "Completion",
    "CompletionArgument",
    "CompletionContext",
    "Confirm",
    "Context",
    "DefinitionError",
    "Depends",
    "Elicit",
    "ElicitUrl",
    "EmbeddedResource",
    "Header",
    "Icon",
    "Image",
    "ImageContent",
    "IntrospectionAuth",
    "JWTAuth",
    "Limits",
    "ListRoots",
    "MCPError",
    "MCPServer",
    "Message",
    "NoAuth",
    "PromptReference",
    "ResourceLink",
    "ResourceNotFoundError",
    "ResourceRef",
    "ResourceTemplateReference",
    "Sample",
    "TextContent",
    "TextResourceContents",
    "ToolAnnotations",
    "ToolError",
    "UserMessage",
    "connector",
]

# A name is imported on first use, so a server pays only for what it names.
_HOMES = {
    "app": "MCPServer",
    "auth.caller": "Caller NoAuth",
    "auth.introspection": "IntrospectionAuth",
    "auth.jwt": "JWTAuth",
    "auth.keys": "APIKeys",
    "client.client": "Client",
    "client.errors": "ClientError",
    "hosts.connector": "connector",
    "protocol.content": (
        "Annotations AssistantMessage Audio AudioContent BlobResourceContents CallToolResult "
        "Completion EmbeddedResource Icon Image ImageContent Message "
        "ResourceLink ResourceRef TextContent TextResourceContents ToolAnnotations UserMessage "
    ),
    "protocol.errors": "DefinitionError MCPError ResourceNotFoundError ToolError",
    "server.completion": (
        "CompletionArgument CompletionContext PromptReference ResourceTemplateReference"
    ),
    "server.context": "Context",
    "server.questions": "Confirm Elicit ElicitUrl ListRoots Sample",
    "server.settings": "Cache Limits",
    "signatures.markers": "Depends Header",
}


def _load(module: str) -> object:
    was_collecting = gc.isenabled()
    gc.disable()  # an import makes no garbage, and looking for some is a twentieth of start-up
    try:
        return import_module(module)
    finally:
        if was_collecting:
            gc.enable()


def _export(name: str) -> object:
    for home, names in _HOMES.items():
        if name in names.split():
            globals()[name] = value = getattr(_load(f"tercet.{home}"), name)
            return value
    raise AttributeError(f"module 'tercet' has no attribute {name!r}")


if not TYPE_CHECKING:  # hidden, so that type checkers still catch a misspelt name
    __getattr__ = _export
