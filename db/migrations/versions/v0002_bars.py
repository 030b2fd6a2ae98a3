"""Configs that a rollback has barred; and a task's best becomes its latest promotion by time."""

from datetime import datetime, timedelta

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "bars",
        sa.Column("task_id", sa.Integer, sa.ForeignKey("tasks.id"), primary_key=True),
        sa.Column("config", sa.Text, primary_key=True),
    )
    # It was the latest by id, and a clock may have gone back between two.
    connection, latest = op.get_bind(), dict[int, datetime]()
    rows = connection.exec_driver_sql("SELECT id, task_id, created FROM promotions ORDER BY id")
    for number, task, text in rows.all():
        created = datetime.fromisoformat(text)
        if task in latest and created <= latest[task]:
            created = latest[task] + timedelta(microseconds=1)
            later = (created.isoformat(timespec="microseconds"), number)
            connection.exec_driver_sql("UPDATE promotions SET created = ? WHERE id = ?", later)
        latest[task] = created
