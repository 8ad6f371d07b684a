"""Taking tools out of a Gemini request. An entry of `tools` holds functions, or Google's own tools by name."""

from payload_processor.api.content.dialect import KeepsTool
from payload_processor.dialects.common.offered_tools import drop_fields, forced_but_removed
from payload_processor.dialects.gemini.spelling import Json, both_spellings, field_of, key_of, listed, snake_case

DECLARATIONS = both_spellings("functionDeclarations")
# By the names that a policy knows from the other APIs.
_KNOWN_AS = {
    **dict.fromkeys(both_spellings("googleSearch googleSearchRetrieval enterpriseWebSearch"), "web_search"),
    **dict.fromkeys(both_spellings("mcpServers"), "mcp"),
    **{name: snake_case(name) for name in ("codeExecution", "fileSearch", "urlContext", "computerUse", "googleMaps")},
}


def keep_tools(body: Json, keeps: KeepsTool) -> None:
    given = listed(body.get("tools"))
    kept = [_kept_of(tool, keeps) for tool in given]
    if kept == given:
        return
    body["tools"] = [tool for tool in kept if tool]
    left = {str(one.get("name")) for tool in kept for name in DECLARATIONS for one in listed(tool.get(name))}
    config = field_of(body, "toolConfig", "functionCallingConfig")
    if isinstance(config, dict):
        named = field_of(config, "allowedFunctionNames")
        named = [str(name) for name in named] if isinstance(named, list) else [str(named)] if named else []
        allowed = [name for name in named if name in left]
        if str(config.get("mode")).upper() in ("ANY", "2") and not (allowed if named else left):
            raise forced_but_removed(named[0] if len(named) == 1 else "")
        if named:
            config[key_of(config, "allowedFunctionNames")] = allowed
            config |= {} if allowed else {"mode": "NONE"}  # an empty list would allow all the others
        if not left:
            drop_fields(field_of(body, "toolConfig"), *both_spellings("functionCallingConfig"))
    if not body["tools"]:
        drop_fields(body, "tools", *both_spellings("toolConfig"))


def _kept_of(tool: Json, keeps: KeepsTool) -> Json:
    kept: Json = {}
    for name, value in tool.items():
        if name in DECLARATIONS and value:
            functions = listed(value)
            if allowed := [one for one in functions if keeps(str(one.get("name")), True)]:
                kept[name] = value if len(allowed) == len(functions) else allowed
        elif name in DECLARATIONS or value is None or keeps(_KNOWN_AS.get(name, name), False):
            kept[name] = value
    return kept
