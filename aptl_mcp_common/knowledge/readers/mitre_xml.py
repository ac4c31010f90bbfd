"""What the XML of CWE and of CAPEC have in common. Tags come here without their namespace."""

import re
from xml.etree.ElementTree import Element

from ..records import distinct, moment, tidy


def text_of(element: Element | None) -> str:
    """With the text of its children, as some descriptions are XHTML."""
    return "" if element is None else tidy(" ".join(element.itertext()))


def texts_of(element: Element, path: str) -> list[str]:
    return distinct(map(text_of, element.iterfind(path)))


def ids_of(element: Element, path: str, kind: str) -> list[str]:
    return distinct(f"{kind}-{int(one.attrib[f'{kind}_ID'])}" for one in element.iterfind(path))


def entries_of(catalogue: Element, path: str) -> list[Element]:
    """With the categories and views that group them, which KEV and older CVEs also cite."""
    return [one for each in (path, "Categories/Category", "Views/View") for one in catalogue.iterfind(each)]


def description_of(entry: Element) -> str:
    return text_of(entry.find({"Category": "Summary", "View": "Objective"}.get(entry.tag, "Description")))


def last_change(element: Element) -> str | None:
    history = element.iterfind("Content_History/*/*")
    dates = [text_of(one) for one in history if one.tag in ("Submission_Date", "Modification_Date")]
    return moment(max(dates, default="")[:10])


def successors(own_id: str, notice: str) -> list[str]:
    """A deprecated entry names what replaced it only in its prose."""
    kind = own_id.partition("-")[0]
    return [one for one in distinct(re.findall(rf"{kind}-\d+", notice)) if one != own_id]
