import os

from anthropic import Anthropic

from tercet import connector

fields = connector(
    "https://support.example.com/mcp",
    token=os.environ["SUPPORT_TOKEN"],
    allow=["find_tickets", "reply_to_ticket"],
    catalogue="tercet.lock.json",
)
print(*fields.notes, sep="\n")

with Anthropic() as client:
    message = client.beta.messages.create(
        model=os.environ["MODEL"],
        max_tokens=1024,
        messages=[{"role": "user", "content": "Which tickets are urgent?"}],
        **fields,
    )
print(message.content)
