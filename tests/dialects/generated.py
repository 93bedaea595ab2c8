"""Seeded random schemas, and values that often fit them."""

NAMES = ["a", "b", "c", "type", "$ref", "ü x"]
SCALARS = [None, True, 0, 1, 7, 2.5, "", "x", "A1", "null"]
LEAVES = [
    {"type": "string"},
    {"type": "string", "pattern": r"^\w\d$"},
    {"type": "string", "pattern": r"x\b", "minLength": 1},
    {"type": "integer", "exclusiveMinimum": 0, "default": 1},
    {"type": "number", "maximum": 5, "description": "Words."},
    {"type": "boolean"},
    {"type": "null"},
    {"type": ["string", "null"]},
    {"type": ["integer", "null"], "default": None},
    {"type": ["string", "null"], "enum": ["x", "A1"]},
    {"enum": ["x", 1, None]},
    {"enum": [True, 2.5]},
    {"const": "x"},
    {"const": "A1", "type": "string"},
    {"const": None},
]
RARE = [{}, True, False, {"type": "object"}, {"type": "array"}, {"not": {"type": "string"}}]


def schema_from(random):
    root = object_from(random, 3)
    if random.random() < 0.15:
        arms = [{"required": [name]} for name in root["properties"]] or [{}]
        root[random.choice(["oneOf", "anyOf", "allOf"])] = arms
    elif random.random() < 0.15:
        root = {random.choice(["oneOf", "anyOf"]): [root, object_from(random, 2)]}
    return {**root, "type": "object", "$defs": {"Node": object_from(random, 2)}}


def object_from(random, depth):
    names = random.sample(NAMES, random.randint(0, 3))
    return {
        "type": "object",
        "properties": {name: node_from(random, depth - 1) for name in names},
        "required": [name for name in names if random.random() < 0.5],
        "additionalProperties": node_from(random, 0) if random.random() < 0.04 else False,
    }


def node_from(random, depth):
    kind = random.choice(["leaf", "object", "object", "array", "union", "ref", "rare"])
    if depth <= 0 or kind == "leaf":
        return random.choice(RARE if random.random() < 0.04 else LEAVES)
    inner = [node_from(random, depth - 1) for _ in range(2)]
    return random.choice(
        {
            "object": [object_from(random, depth)],
            "array": [{"type": "array", "items": inner[0], "minItems": random.randint(0, 2)}],
            "union": [{"anyOf": inner}, {"oneOf": inner, "description": "Either."}],
            "ref": [{"$ref": "#/$defs/Node"}, {"$ref": "#/$defs/Node", "description": "Next."}],
            "rare": [
                {"allOf": inner},
                {"allOf": [inner[0], inner[0]]},
                {"type": "array", "prefixItems": inner, "items": False},
                {"type": "array", "prefixItems": inner[:1], "items": inner[1]},
                {**object_from(random, depth), "type": ["object", "null"]},
                {"type": "string", "anyOf": inner},
                {"$ref": "#"},
            ],
        }[kind]
    )


def value_from(random, node, root, depth=6):
    if not isinstance(node, dict) or not depth:
        return random.choice(SCALARS)
    if "$ref" in node:
        return value_from(
            random, root["$defs"]["Node"] if node["$ref"] != "#" else root, root, depth - 1
        )
    options = node.get("anyOf") or node.get("oneOf") or node.get("allOf")
    if options and "properties" not in node:
        return value_from(random, random.choice(options), root, depth)
    if "const" in node or "enum" in node:
        return random.choice(node.get("enum") or [node["const"]])
    kind = node.get("type")
    kind = random.choice(kind) if isinstance(kind, list) else kind
    if kind == "object":
        listed = node.get("properties", {})
        if node.get("additionalProperties", True) is not False:
            listed = {"extra": node.get("additionalProperties"), **listed}
        chosen = [
            name for name in listed if name in node.get("required", ()) or random.random() < 0.5
        ]
        return {name: value_from(random, listed[name], root, depth - 1) for name in chosen}
    if kind == "array":
        nodes = [*node.get("prefixItems", ()), *[node.get("items")] * 2][: random.randint(1, 2)]
        return [value_from(random, each, root, depth - 1) for each in nodes]
    typed = {
        "string": ["x", "A1", "null"],
        "integer": [1, 7],
        "number": [0, 2.5],
        "boolean": [True],
    }
    return None if kind == "null" else random.choice(typed.get(kind, SCALARS))
