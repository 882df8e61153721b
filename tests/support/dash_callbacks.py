"""Calls Dash callbacks over plain HTTP, with the request bodies that a browser would send."""

import json

TRIGGER_VALUES = {"n_clicks": 1, "n_submit": 1, "n_intervals": 1}


def iterate_components(tree):
    """Yield the props of every component in `tree` that has an ID."""
    if isinstance(tree, dict) and "id" in tree.get("props", {}):
        yield tree["props"]
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from iterate_components(child)


def _serialize_id(identifier):
    is_string = isinstance(identifier, str)
    return identifier if is_string else json.dumps(identifier, sort_keys=True, separators=(",", ":"))


class PageState:
    """The browser's state: the props of the components that it has received, by ID."""

    def __init__(self):
        self.props_by_id = {}

    def add_components(self, response):
        self.props_by_id |= {_serialize_id(props["id"]): props for props in iterate_components(response)}

    def set_props(self, identifier, **props):
        self.props_by_id[_serialize_id(identifier)] = (
            self.props_by_id.get(_serialize_id(identifier), {"id": identifier}) | props
        )

    def _resolve_dependency(self, identifier, prop):
        def build_entry(props):
            return {"id": props["id"], "property": prop, "value": props.get(prop, TRIGGER_VALUES.get(prop))}

        if '["ALL"]' not in identifier:
            component_id = json.loads(identifier) if identifier.startswith("{") else identifier
            return build_entry(self.props_by_id.get(identifier, {"id": component_id}))
        pattern = json.loads(identifier)
        return [
            build_entry(props)
            for props in self.props_by_id.values()
            if isinstance(props["id"], dict)
            and props["id"].keys() == pattern.keys()
            and all(expected in (["ALL"], props["id"][key]) for key, expected in pattern.items())
        ]

    def build_requests(self, callback):
        """Yield one request body for each input that can trigger `callback`."""
        has_multiple_outputs = callback["output"].startswith("..")
        output_names = callback["output"].strip(".").split("...")
        outputs = [
            self._resolve_dependency(*dependency.partition("@")[0].rsplit(".", 1))
            for dependency in output_names
        ]
        inputs, state = (
            [
                self._resolve_dependency(dependency["id"], dependency["property"])
                for dependency in callback[kind]
            ]
            for kind in ("inputs", "state")
        )
        body = {"output": callback["output"], "outputs": outputs if has_multiple_outputs else outputs[0]}
        for entries in inputs:
            for trigger in entries[:1] if isinstance(entries, list) else [entries]:
                changed_ids = [f"{_serialize_id(trigger['id'])}.{trigger['property']}"]
                yield body | {"inputs": inputs, "state": state, "changedPropIds": changed_ids}
