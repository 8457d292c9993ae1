-- A row if the schema called $1 exists, which says whether it has a table of versions.
SELECT EXISTS (SELECT FROM pg_class WHERE relnamespace = pg_namespace.oid AND relname = 'versions')
FROM pg_namespace WHERE nspname = $1
