"""The graph's nodes. Each changes the run it is given and names the node that comes next."""

from planloom.execution.agent import NodeFunction
from planloom.nodes import approval, critic, executor, goal_check, planner, respond

NODES: dict[str, NodeFunction] = {
    "planner": planner.planner,
    "executor": executor.executor,
    "critic": critic.critic,
    "goal_check": goal_check.goal_check,
    "respond": respond.respond,
    "approval": approval.approval,
}
