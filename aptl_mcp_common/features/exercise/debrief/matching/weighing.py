"""Compares one event with one action, by what each of them holds. Their times play no part here."""

from collections.abc import Iterator

from msgspec.structs import replace

from ...sensors.events import Event
from ..actions import Action
from ..evidence import Evidence, Mismatch, Weight, strongest
from ..hosts import Hosts
from .changes import Changes
from .connections import Connections, is_about_ssh
from .keys import Vocabulary, free_text
from .routes import Route, Router
from .runs import Runs, is_elevation
from .texts import Texts
from .users import Users


class Weigher:
    """Weighs the evidence that an event is an action's."""

    def __init__(self, hosts: Hosts, router: Router, vocabulary: Vocabulary) -> None:
        users = Users(vocabulary.keys_of_action)
        self._hosts, self._router, self._vocabulary = hosts, router, vocabulary
        self.connections = Connections(hosts, router)
        self._runs = Runs(router, users, vocabulary)
        self._changes = Changes(router, users)
        self._texts = Texts(router, users, vocabulary, self.connections)

    def weigh(self, action: Action, event: Event, route: Route) -> Weight:
        if event.is_direction_guessed and route.is_callback:
            # It may be a response from a high port, or a probe from a low one.
            turned = _turned(event)
            weight = self.weigh(action, turned, self._router.route(turned))
            if isinstance(weight, Evidence) and weight <= Evidence.PORT:
                return weight
        is_teammates = route.red_address and self._hosts.is_teammates(route.red_address, action.caller)
        if route.is_unrelated or is_teammates:
            return Mismatch.SOURCE
        if is_elevation(event):
            return self._runs.elevation(action, event, route)
        text = free_text(event)
        if text and not event.source_ip and self._vocabulary.mentions(text).has_only_strangers:
            return Mismatch.SOURCE
        weights = list(self._fields(action, event, route))
        is_from_itself = not route.source or route.source in route.hosts
        if event.source_ip or event.destination_ip or event.url or event.dns_names or is_about_ssh(event):
            weights.append(self.connections.weigh(action, event, route))
            if weights[-1] is Mismatch.SOURCE and not (event.process_command_line or is_from_itself):
                return Mismatch.SOURCE
        if text:
            weights.append(self._texts.words(action, route, text))
        is_unread = not route.source or (is_from_itself and not event.category)
        if is_unread and not (event.process_command_line or event.url or event.dns_names):
            weights.append(self._texts.presence(action, event, route))
        return strongest(weights)

    def _fields(self, action: Action, event: Event, route: Route) -> Iterator[Weight]:
        if event.process_command_line:
            yield self._runs.process(action, event, route)
        if event.file_path and event.category in ("", "file"):
            yield self._changes.file(action, event, route)
        if event.registry_path:
            yield self._changes.registry(action, event, route)
        if event.category == "iam":
            yield self._changes.account(action, event, route)


def _turned(event: Event) -> Event:
    return replace(
        event,
        source_ip=event.destination_ip,
        source_port=event.destination_port,
        destination_ip=event.source_ip,
        destination_port=event.source_port,
        is_direction_guessed=False,
    )
