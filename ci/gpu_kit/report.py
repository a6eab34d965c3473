"""The report. It is written again after every line, since a rented machine can go away at any moment."""

from pathlib import Path

SECTIONS = ("machine", "check", "tune", "compare")


def write_whole(path: Path, text: str) -> None:
    partial = path.with_name(path.name + ".partial")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


class Report:
    """One Markdown file. A step that runs again replaces its own section, and keeps those of earlier runs."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "report.md"
        self.sections: dict[str, str] = {}
        if self.path.exists():
            for text in self.path.read_text(encoding="utf-8").split("\n## ")[1:]:
                title, _, body = text.partition("\n")
                self.sections[title.lower()] = body

    def section(self, name: str) -> "Section":
        self.sections[name] = ""
        return Section(self, name)

    def append(self, name: str, text: str) -> None:
        print(text, end="", flush=True)
        self.sections[name] += text
        parts = [f"\n## {name.capitalize()}\n{self.sections[name]}" for name in SECTIONS if name in self.sections]
        write_whole(self.path, "# brisq on a GPU\n" + "".join(parts))


class Section:
    def __init__(self, report: Report, name: str) -> None:
        self.report = report
        self.name = name
        self.failures = 0

    def paragraph(self, text: str) -> None:
        self.report.append(self.name, f"\n{text}\n")

    def output(self, text: str) -> None:
        self.paragraph("\n".join(f"    {line}" for line in text.splitlines()))

    def table(self, *titles: str) -> None:
        self.report.append(self.name, "\n")
        self.row(*titles)
        self.row(*["---"] * len(titles))

    def row(self, *cells: str) -> None:
        texts = [" ".join(cell.replace("|", "\\|").split()) for cell in cells]
        self.report.append(self.name, f"| {' | '.join(texts)} |\n")
