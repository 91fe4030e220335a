"""Look up orders and open returns, in a conversation that is remembered across restarts."""

from pathlib import Path

from langchain_core.messages import AIMessage

from examples.common import App, chat, confirm, options, started
from stepwell.context import masked, summarizer
from stepwell.controls import Budget
from stepwell.graph import START, MessagesState, StateGraph
from stepwell.prebuilt import create_react_agent, retry_malformed_calls, reviewed_tools
from stepwell.prebuilt.chat_agent_executor import AgentState

from .shop import tools_for

INSTRUCTIONS = (
    "You are a shop's support agent. Use the tools for every fact about an order, and never say "
    "that a return is open unless a tool said so. Answer briefly, in the customer's language."
)


class Conversation(MessagesState):
    summary: str


class Turn(AgentState):
    summary: str


def build(app: App, shop: Path, customer: str):
    model = masked(app.model)
    tools = reviewed_tools(tools_for(shop, customer), ["open_return"])

    def prompt(turn: Turn):
        return app.prompt(INSTRUCTIONS, summary=turn.get("summary"), history=turn["messages"])

    def give_up(_: Conversation):
        return {"messages": [AIMessage("Sorry, I could not finish that. Please ask again.")]}

    agent = create_react_agent(
        model,
        tools,
        prompt=prompt,
        post_model_hook=retry_malformed_calls,
        state_schema=Turn,
    )
    capped = StateGraph(Conversation).add_node("agent", agent).add_node(give_up)
    answer = capped.add_edge(START, "agent").compile(budget=Budget(model_calls=10, then="give_up"))
    summarise = summarizer(model, max_tokens=app.prompt_tokens // 2)
    graph = StateGraph(Conversation).add_sequence([("summarise", summarise), ("answer", answer)])
    return graph.add_edge(START, "summarise").compile(app.saver, name="support")


def review(call: dict):
    said = confirm("Open a return for {order_id}, because: {reason}?".format(**call["args"]))
    return True if said is True else {"action": "reject", "reason": f"The customer said: {said}"}


def main() -> None:
    parser = options("support", __doc__)
    parser.add_argument("--customer", default="C1", help="the sample has C1 and C2")
    parser.add_argument("--shop", type=Path, default="shop.db", help="made if it is missing")
    args = parser.parse_args()
    with started(args) as app:
        graph = build(app, args.shop, args.customer)
        chat(graph, args.customer, "Ask about an order, such as A1001.", review)


if __name__ == "__main__":
    main()
