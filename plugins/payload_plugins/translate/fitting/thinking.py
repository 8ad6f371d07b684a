"""How Claude is asked to think, whichever API it is reached through."""

from typing import NamedTuple

from payload_plugins.translate.fitting.settings import leave_out
from payload_plugins.translate.models.rules import EFFORTS
from payload_plugins.translate.neutral import GAP, ChatRequest, Json, Reasoning, ReasoningPart, TextPart, ToolResultPart

ANSWER_TOKENS = 4096  # room beyond the thinking budget, for a client that sets no limit
_FORMS_IF_UNKNOWN = ("budget", "adaptive", "disabled")


class Thinking(NamedTuple):
    """The values of `thinking` and of `output_config.effort`."""

    setting: Json | None = None
    effort: str | None = None


_NOT_ASKED = Thinking()


def fit_thinking(request: ChatRequest, *, prefer_adaptive: bool = False) -> Thinking:
    """The nearest that the model accepts. Also leaves out the sampling settings that thinking rules out."""
    rules, asked = request.rules, request.take("reasoning")
    forms = _FORMS_IF_UNKNOWN if rules.thinking is None else rules.thinking
    if asked is None:
        chosen = _NOT_ASKED
    elif asked.effort_only:
        chosen = Thinking(None, _effort(request, asked.effort))
    elif asked.between_tools and "between_tools" in forms:
        chosen = Thinking({"type": "between_tools"}, _effort(request, asked.effort, is_stopped=True))
    elif not asked.enabled or asked.between_tools:
        chosen = _stopped(request, asked, forms)
    elif (prefer_adaptive and asked.budget_tokens is None) or _calls_for_adaptive(asked, forms):
        chosen = _adaptive(request, asked)
    else:
        chosen = _with_budget(request, asked, forms)
    if chosen.setting["type"] != "disabled" if chosen.setting else rules.thinks_by_default:
        leave_out(request, rules.refuses_while_thinking)
    return chosen


def _calls_for_adaptive(asked: Reasoning, forms: tuple[str, ...]) -> bool:
    return "adaptive" in forms and (asked.adaptive or "budget" not in forms)


def _effort(request: ChatRequest, asked: str | None, *, is_stopped: bool = False) -> str | None:
    if asked is None:
        return None
    rules = request.rules
    effort = rules.nearest_effort(asked) if rules.efforts else None
    if is_stopped and effort and (highest := rules.max_effort_without_thinking):
        effort = min(effort, highest, key=EFFORTS.index)
    if effort != asked and (asked, effort) != ("minimal", "low"):  # each is the lowest of its scale
        request.drop("effort")
    return effort


def _stopped(request: ChatRequest, asked: Reasoning, forms: tuple[str, ...]) -> Thinking:
    form = next((form for form in ("disabled", "between_tools") if form in forms), None)
    if forms and (form != "disabled" or asked.between_tools):
        request.drop("reasoning")
    if form:
        return Thinking({"type": form}, _effort(request, asked.effort, is_stopped=True))
    return Thinking(None, _effort(request, asked.effort) or next(iter(request.rules.efforts), None))


def _adaptive(request: ChatRequest, asked: Reasoning) -> Thinking:
    level = asked.effort or (None if asked.budget_tokens is None else asked.level)
    # A model without levels gets here only because the operator knows better than the table.
    effort = _effort(request, level) if request.rules.efforts else "low" if level == "minimal" else level
    is_as_asked = asked.adaptive and request.passes_through
    if not is_as_asked and (request.forces_a_call or _is_prefilled(request)):
        request.drop("reasoning")
        return Thinking(None, effort if request.rules.thinks_by_default else None)
    if asked.budget_tokens is not None:
        request.drop("reasoning")
    return Thinking({"type": "adaptive"}, effort)


def _with_budget(request: ChatRequest, asked: Reasoning, forms: tuple[str, ...]) -> Thinking:
    rules, limit = request.rules, request.max_tokens
    # An effort beside a budget is a setting of its own. Alone, it becomes the budget.
    effort = _effort(request, asked.effort) if asked.budget_tokens else None
    has_no_room = limit is not None and limit <= rules.min_budget
    is_ruled_out = request.forces_a_call or _is_prefilled(request) or _is_unthought(request)
    if "budget" not in forms or has_no_room or is_ruled_out:
        request.drop("reasoning")
        return Thinking(None, effort)
    if asked.adaptive:
        request.drop("reasoning")
    if request.passes_through and asked.budget_tokens and (limit is None or limit != rules.max_output_tokens):
        room = asked.budget  # with interleaved thinking, a budget may exceed the limit
    elif limit is None:
        room = rules.max_output_tokens - ANSWER_TOKENS if rules.max_output_tokens else asked.budget
    else:
        # The limit covers the answer too, so a budget of our choosing leaves it half.
        room = limit - 1 if asked.budget_tokens else limit // 2
    budget = max(min(asked.budget, room, rules.max_budget or room), rules.min_budget)
    return Thinking({"type": "enabled", "budget_tokens": budget}, effort)


def _is_prefilled(request: ChatRequest) -> bool:
    return bool(request.messages) and request.messages[-1].role == "assistant" and bool(request.messages[-1].parts)


def _is_unthought(request: ChatRequest) -> bool:
    """Whether the conversation ends in a round of tool calls whose first message has no thinking block."""
    is_unthought = None  # while the model has not spoken since the user did
    for turn in reversed(request.turns()):
        first = turn.parts[0]
        if type(first) is TextPart and first.text == GAP:
            continue
        if turn.role == "assistant":
            is_unthought = not isinstance(first, ReasoningPart)
        elif not isinstance(first, ToolResultPart):
            break
    request.reach.append(is_unthought)
    return bool(is_unthought)
