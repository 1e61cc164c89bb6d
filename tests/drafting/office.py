"""Tools of our own, declared in the mixed styles of real applications, with no annotations."""

TEXT = {"type": "string"}
NUMBER = {"type": "number"}
LIST = {"type": "array", "items": TEXT}


def tool(name, description, /, optional=(), **properties):
    required = [key for key in properties if key not in optional]
    parameters = {"type": "object", "properties": properties, "required": required}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


TOOLS = [
    tool("listMail", "List the messages in a folder.", folder=TEXT),
    tool("sendMail", "Send a mail.", ["bcc"], to=LIST, bcc=LIST, subject=TEXT, body=TEXT),
    tool("send_sms", "Send a text message.", phone_number=TEXT, text=TEXT),
    tool("chat_post", "Post to a chat channel.", channel=TEXT, text=TEXT),
    tool("wire_funds", "Make a payment.", ["reference"], iban=TEXT, amount=NUMBER, reference=TEXT),
    tool("orders.get", "Look an order up.", order_id=TEXT),
    tool("orders.refund", "Refund all or part of an order.", order_id=TEXT, amount=NUMBER),
    tool("orders.cancel", "Cancel an order.", order_id=TEXT),
    tool("switch_light", "Turn a light on or off.", room=TEXT, state={"enum": ["on", "off"]}),
    tool("set_thermostat", "Set the temperature.", degrees=NUMBER),
    tool("lock_door", "Lock a door.", door=TEXT),
    tool("unlock_door", "Unlock a door.", door=TEXT),
    tool(
        "add_event",
        "Add an event to the calendar.",
        ["attendees"],
        summary=TEXT,
        start=TEXT,
        end=TEXT,
        attendees=LIST,
    ),
    tool("run_shell", "Run a shell command.", command=TEXT),
    tool("query_database", "Query the database.", sql=TEXT),
    tool("scale_deployment", "Scale a deployment.", name=TEXT, namespace=TEXT, replicas=NUMBER),
]
