"""A chat layout as a template in Go's syntax, which is all that Ollama renders.

Every line is an action that trims the white space before it, so indentation never reaches the prompt. The model's own
text is always a quoted string.
"""

import itertools
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence

from langfir.serving.chat_layout import ChatLayout, JsonStyle, Mark, Place, ToolFormat
from langfir.vector.markup import THINKING_MARKS

Pieces = tuple[str, ...]  # A text, cut only between words and tags.

MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
EXPRESSIONS: dict[str, str] = {
    Mark.NAME: "$name",
    Mark.ID: "$id",
    Mark.PREVIOUS_NAME: "$previousName",
    Mark.PREVIOUS_ID: "$previousID",
    Mark.YEAR: "slice currentDate 0 4",
    Mark.MONTH: "slice currentDate 5 7",
    Mark.MONTH_NAME: 'template "month" (slice currentDate 5 7)',
    Mark.SHORT_MONTH_NAME: 'template "mon" (slice currentDate 5 7)',
    Mark.DAY: "slice currentDate 8 10",
    Mark.TOOLS: 'template "definitions" $.Tools',
}
CONDITIONS = {"has_system": "$.System", "has_tools": "$.Tools", "is_current": "$isCurrent"}

# The numbers are the bytes of white space. Go's templates have no arithmetic: `len (slice $text 1)` is the last index.
TRIM = r"""
define "trim"
  $text := .
  range len $text
    if eq (index $text 0) 9 10 13 32
      $text = slice $text 1
    else if eq (index $text (len (slice $text 1))) 9 10 13 32
      $text = slice $text 0 (len (slice $text 1))
    else
      break
    end
  end
  $text
end
"""

# Go writes JSON without spaces, and escapes <, > and &. This writes it again, as Python does. Each step takes a
# sign, an escape, or a string's text up to the next quote (34) or backslash (92).
RESTYLE = r"""
define NAME
  $rest := .
  $inString := false
  $margin := MARGIN
  range len .
    if not $rest
      break
    end
    $next := slice $rest 0 1
    if eq $next "\\"
      $next = slice $rest 0 2
      if eq $next "\\u"
        $next = slice $rest 0 6
      end
    else if eq $next "\""
      $inString = not $inString
    else if $inString
      range $length := len $rest
        if eq (index $rest $length) 34 92
          $next = slice $rest 0 $length
          break
        end
      end
    else if and (eq $next "{" "[") (eq (slice $rest 1 2) "}" "]")
      $next = slice $rest 0 2
    end
    $rest = slice $rest (len $next)
    if $inString
      or (and (eq $next "\\u003c") "<") (and (eq $next "\\u003e") ">") (and (eq $next "\\u0026") "&") $next
    else if eq $next "{" "["
      $margin = print $margin STEP
      print $next $margin
    else if eq $next "}" "]"
      $margin = slice $margin 0 (len (slice $margin (len STEP)))
      print $margin $next
    else if eq $next ","
      print "," (or $margin SPACE)
    else if eq $next ":"
      print ":" SPACE
    else
      $next
    end
  end
end
"""

# Ollama's own JSON has "required" before "properties". Transformers' schemas, which models learn from, have it after.
DEFINITIONS = r"""
define "definitions"
  $list := ""
  range $number, $definition := .
    $schema := .Function.Parameters
    $json := print "{\"type\":" (json $schema.Type) ",\"properties\":" (print $schema.Properties)
    if $schema.Required
      $json = print $json ",\"required\":" (json $schema.Required)
    end
    if $schema.Defs
      $json = print $json ",\"$defs\":" (json $schema.Defs)
    end
    $json = print ",\"description\":" (json .Function.Description) ",\"parameters\":" $json "}}}"
    $json = print "{\"type\":\"function\",\"function\":{\"name\":" (json .Function.Name) $json
    EACH
  end
  ALL
end
"""


def go_template(layout: ChatLayout, bos: str, thinking: tuple[str, str] | None) -> str:
    """Return a template that renders chats as `layout` says.

    Args:
        bos: what the engine puts before every prompt, and the template must therefore leave out.
        thinking: the marks around the model's thoughts, if Ollama is to take those out of its answers.
    """
    actions = _Chat(layout, bos).actions()
    uses = "\n".join(actions)
    if layout.tools:
        actions = _tool_definitions(layout.tools) + actions
    if 'template "trim"' in uses:
        actions = _lines(TRIM) + actions
    for name, letters in (("month", None), ("mon", 3)):
        if f'template "{name}"' in uses:
            actions = _month_names(name, letters) + actions
    return "\n".join(_declarations(layout, thinking) + _indented(actions))


class _Chat:
    """Writes the actions that go through a chat's messages."""

    def __init__(self, layout: ChatLayout, bos: str) -> None:
        self.layout = layout
        self.expressions = EXPRESSIONS | {Mark.SYSTEM: self._content("system", "$.System")}
        kinds = ["user", "assistant", *(["call", "tool"] if layout.tools else [])]
        flags = [False, True]
        places = itertools.product(["start", *kinds], [*kinds, "end"], flags, flags, flags if layout.tools else [False])
        self.joints = {place: _pieces(layout.joint(place)) for place in map(Place._make, places) if _occurs(place)}
        for place in self.joints:
            if place[:2] == ("assistant", "end"):  # The model is to go on with this answer.
                self.joints[place] = ()

        # The system prompt and the tools are written once, whatever part comes first.
        self.heads = {}
        for head in {_head_of(place) for place in self.joints}:
            starts = [place for place in self.joints if place.previous == "start" and _head_of(place) == head]
            shared = _common_start(self.joints[place] for place in starts)
            self.joints |= {place: self.joints[place][len(shared) :] for place in starts}
            self.heads[head] = _pieces("".join(shared).removeprefix(bos))

    def actions(self) -> list[str]:
        """Return the whole prompt's actions."""
        return [
            *("$lastQuestion := 0", "range $number, $message := .Messages"),
            *('if eq .Role "user"', "$lastQuestion = $number", "end", "end"),
            *('$previous := "start"', '$previousName := ""', '$previousID := ""', '$name := ""', '$id := ""'),
            *self._choice(self.heads),
            *("range $number, $message := .Messages", "$isCurrent := ge $number $lastQuestion"),
            *self._text(),
            *(self._calls() if self.layout.tools else []),
            "end",
            *self._joint_before("end"),
        ]

    def _text(self) -> list[str]:
        shown = "(or .Content (not .ToolCalls))" if self.layout.keeps_text_before_calls else "(not .ToolCalls)"
        actions = [f'if and (eq .Role "assistant") {shown}' if self.layout.tools else 'if eq .Role "assistant"']
        actions += self._part("assistant", self._content("assistant"))
        if self.layout.tools:
            result = 'template "arguments" (json .Content)' if self.layout.tools.quotes_results else None
            actions += ['else if eq .Role "tool"', *self._named_part("tool", result or self._content("tool"))]
        return [
            *actions,
            'else if not (eq .Role "system" "assistant")',
            *self._part("user", self._content("user")),
            "end",
        ]

    def _calls(self) -> list[str]:
        return [
            "range .ToolCalls",
            *self._named_part("call", 'template "arguments" (print .Function.Arguments)'),
            "end",
        ]

    def _named_part(self, kind: str, body: str) -> list[str]:
        name, identifier = (".Function.Name", ".ID") if kind == "call" else (".ToolName", ".ToolCallID")
        part = self._part(kind, body)
        return [f"$name = {name}", f"$id = {identifier}", *part, "$previousName = $name", "$previousID = $id"]

    def _part(self, kind: str, body: str) -> list[str]:
        return [*self._joint_before(kind), body, f'$previous = "{kind}"']

    def _content(self, role: str, field: str = ".Content") -> str:
        return f'template "trim" {field}' if role in self.layout.trimmed else field

    def _joint_before(self, kind: str) -> list[str]:
        return self._choice({place: joint for place, joint in self.joints.items() if place.following == kind})

    def _choice(self, joints: Mapping[Place, Pieces]) -> list[str]:
        """Return actions that write the joint of the present place, with as few conditions as tell them apart."""
        start = _common_start(joints.values())
        rests = {place: joint[len(start) :] for place, joint in joints.items()}
        end = _common_start(rest[::-1] for rest in rests.values())[::-1]
        middles = {place: rest[: len(rest) - len(end)] for place, rest in rests.items()}
        if not any(middles.values()):
            return self._writing(start + end)

        field = next(field for field in ("previous", *CONDITIONS) if _depends_on(middles, field))
        branches: dict[tuple[str, ...], list[str | bool]] = {}
        for value in sorted({getattr(place, field) for place in middles}, reverse=True):
            branch = self._choice({place: rest for place, rest in middles.items() if getattr(place, field) == value})
            branches.setdefault(tuple(branch), []).append(value)
        actions: list[str] = []
        for number, (body, values) in enumerate(branches.items()):
            condition = CONDITIONS.get(field) or f"eq $previous {' '.join(map(json.dumps, values))}"
            if number == 0:
                actions += [f"if {condition}", *body]
            elif number < len(branches) - 1:
                actions += [f"else if {condition}", *body]
            elif body:
                actions += ["else", *body]
        return [*self._writing(start), *actions, "end", *self._writing(end)]

    def _writing(self, pieces: Pieces) -> list[str]:
        runs = re.split(f"([{''.join(Mark)}])", "".join(pieces))
        return [self.expressions.get(run) or _quoted(run) for run in runs if run]


def _occurs(place: Place) -> bool:
    return place.is_current or place.following != "end"


def _head_of(place: Place) -> Place:
    return Place("start", "user", True, place.has_system, place.has_tools)


def _depends_on(joints: Mapping[Place, Pieces], field: str) -> bool:
    """Return whether two places that differ only in `field` have different joints."""
    seen: dict[tuple[object, ...], Pieces] = {}
    for place, joint in joints.items():
        others = tuple(value for name, value in place._asdict().items() if name != field)
        if seen.setdefault(others, joint) != joint:
            return True
    return False


def _declarations(layout: ChatLayout, thinking: tuple[str, str] | None) -> list[str]:
    """Return lines that write nothing. Ollama reads them, to learn how to parse the model's answers."""
    lines = []
    if layout.tools:
        lines.append("{{ if .ToolCalls }}" + _call_tag(layout) + "{ {{ end }}")
    if thinking:
        lines.append("{{ range .Messages }}" + "{{ .Thinking }}".join(thinking) + "{{ end }}")
    comment = "{{- /* Not rendered: Ollama parses answers by this. */}}"
    return [comment + "{{ if false }}" + line + "{{ end }}" for line in lines]


def _call_tag(layout: ChatLayout) -> str:
    """Return what the model writes before a call's name or JSON."""
    call, prompt = (_pieces(layout.joint(Place("user", kind, True, False, True))) for kind in ("call", "end"))
    written = "".join(call[len(_common_start([call, prompt])) :])
    for closing in THINKING_MARKS.values():
        written = written.rpartition(closing)[2]
    return re.split(f"[{{{''.join(Mark)}]", written)[0].strip()


def _tool_definitions(tools: ToolFormat) -> list[str]:
    if tools.separator is None:
        each, last = '$list = print $list (or (and $number ",") "") $json', 'template "json" (print "[" $list "]")'
    else:
        each, last = f'if $number\n{_quoted(tools.separator)}\nend\ntemplate "json" $json', ""
    actions = _lines(DEFINITIONS.replace("ALL", last).replace("EACH", each)) + _restyling("json", tools.definitions)
    if tools.arguments == tools.definitions:
        return [*actions, 'define "arguments"', 'template "json" .', "end"]
    return actions + _restyling("arguments", tools.arguments)


def _restyling(name: str, style: JsonStyle) -> list[str]:
    margin = "\n" if style.indent else ""
    texts = {"NAME": name, "MARGIN": margin, "STEP": " " * (style.indent or 0), "SPACE": " " * style.is_spaced}
    return _lines(re.sub("|".join(texts), lambda found: _quoted(texts[found[0]]), RESTYLE))


def _month_names(name: str, letters: int | None) -> list[str]:
    choices = " ".join(f'(and (eq . "{number:02}") "{month[:letters]}")' for number, month in enumerate(MONTHS, 1))
    return [f'define "{name}"', f"or {choices}", "end"]


def _lines(actions: str) -> list[str]:
    return [line.strip() for line in actions.splitlines() if line.strip()]


def _indented(actions: Sequence[str]) -> list[str]:
    lines = []
    depth = 0
    for action in actions:
        keyword = action.split()[0]
        depth -= keyword in ("else", "end")
        lines.append("  " * depth + "{{- " + action + " }}")
        depth += keyword in ("if", "else", "range", "define")
    return lines


def _quoted(text: str) -> str:
    """Return `text` as a string in Go. Ollama drops unprintable characters from a Modelfile, so they are escaped."""
    quoted = json.dumps(text, ensure_ascii=False)
    return "".join(character if character.isprintable() else f"\\U{ord(character):08x}" for character in quoted)


def _pieces(text: str) -> Pieces:
    return tuple(re.findall(r"<[^<>\s]*>|\[/?[A-Z_]+\]|\w+|.", text, re.DOTALL))


def _common_start(texts: Iterable[Pieces]) -> Pieces:
    return tuple(os.path.commonprefix(list(texts)))
