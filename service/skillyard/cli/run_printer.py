"""A run on the terminal as it happens. The model's text goes to standard output, the rest to standard error."""

from typing import Any

from skillyard.cli.output import say
from skillyard.workspaces import endings

_LINES_OF_OUTPUT = 20


class RunPrinter:
    def __init__(self, *, text_to_stderr: bool) -> None:
        self._words_to_stderr = text_to_stderr
        self._open_line: bool | None = None
        """Whether it is standard error that has an unfinished line. None if neither has."""
        self._lines: dict[tuple[str, int], int] = {}

    def show(self, event: Any) -> None:
        match event["type"].removeprefix("response."):
            case "output_text.delta":
                self._write(event["delta"], err=self._words_to_stderr)
            case "reasoning_text.delta" | "reasoning_summary_text.delta":
                self._write(event["delta"], dim=True)
            case "shell_call_command.done":
                self._line(f"$ {event['command']}", "yellow")
            case "shell_call_output_content.delta":
                text = event["delta"].get("stdout") or event["delta"].get("stderr") or ""
                self._output((event["item_id"], event["command_index"]), text)
            case "shell_call_output_content.done":
                self._ended((event["item_id"], event["command_index"]), event["output"][0])
            case "output_item.done":
                self.end_line()
                self._announce(event["item"])

    def end_line(self) -> None:
        if self._open_line is not None:
            say(err=self._open_line)
            self._open_line = None

    def _announce(self, item: Any) -> None:
        match item["type"]:
            case "compaction":
                self._line("The context was compacted.", "magenta")
            case "web_search_call":
                self._line(f"web: {item['action'].get('query') or item['action'].get('url')}", "yellow")
            case "mcp_call" | "mcp_approval_request":
                outcome = item.get("status") or "needs approval"
                self._line(f"{item['server_label']}: {item['name']} {item['arguments']} [{outcome}]", "yellow")
            case "multi_agent_call":
                self._line(f"{item['action']} {item['arguments']}", "yellow")

    def _output(self, command: tuple[str, int], text: str) -> None:
        shown = self._lines.get(command, 0)
        self._lines[command] = shown + text.count("\n")
        if shown < _LINES_OF_OUTPUT:
            *whole, rest = text.split("\n", _LINES_OF_OUTPUT - shown)
            room_left = shown + len(whole) < _LINES_OF_OUTPUT
            self._write("".join(f"{line}\n" for line in whole) + (rest if room_left else ""), dim=True)

    def _ended(self, command: tuple[str, int], result: Any) -> None:
        if (hidden := self._lines.pop(command, 0) - _LINES_OF_OUTPUT) > 0:
            self._line(f"[{hidden} more lines]", None)
        if (exit_code := result["outcome"].get("exit_code")) != 0:
            self._line(f"[{endings.label(exit_code, result['stderr'])}]", "red")

    def _line(self, text: str, colour: str | None) -> None:
        self.end_line()
        say(text, err=True, fg=colour)

    def _write(self, text: str, *, err: bool = True, dim: bool | None = None) -> None:
        if self._open_line not in (None, err):
            self.end_line()
        if text:
            say(text, err=err, nl=False, dim=dim)
            self._open_line = None if text.endswith("\n") else err
