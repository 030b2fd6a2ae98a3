"""Alembic's entry point. It works inside the transaction that `db.database` hands it."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
