"""What SQL text is read to do."""

import logging

import pytest

from tracepolicy.scan.statements import LONGEST_SQL, sql_kinds, sql_tables, statements

READINGS = [
    ("select 1; drop table users", "select drop", "users"),
    ("-- drop table a\nSELECT 'x; drop table b' /* ; delete from c */ FROM Orders;;", "select", "orders"),
    ("with r as (select * from orders) select * from r join hr.salaries using (id)", "select", "orders salaries"),
    ("with salaries as (select * from salaries) select * from salaries", "select", "salaries"),
    ("select * from (with salaries as (select 1) select * from salaries) a, salaries", "select", "salaries"),
    ("with recursive n as (select 1 union all select 1 from n) select * from n", "select", ""),
    ("with gone as (delete from orders returning *) select * from gone", "select delete", "orders"),
    ("with orders as (select 1) delete from orders", "delete", "orders"),
    ("select * into copied from orders", "create", "copied orders"),
    ("(select 1 from a) union (select 2 from b)", "select", "a b"),
    ("table salaries", "select", "salaries"),
    ("explain delete from orders", "explain", "orders"),
    ("EXPLAIN ANALYZE DELETE FROM orders", "explain delete", "orders"),
    ("/* why */ explain (analyze, buffers) update a set b = 1; select 1", "explain update select", "a"),
    ("explain (analyze false) delete from a", "explain", "a"),
    ("explain query plan select * from a", "explain", "a"),
    ("select * from `shop`.`Salaries` limit 1, 2", "select", "salaries"),
    ("select top 5 * from [dbo].[Salaries]", "select", "salaries"),
    ('select * from "Salaries" where a = %s and b = :b and c = $1', "select", "salaries"),
    ("select * from `project.hr.salaries`", "select", "salaries"),
    ("select 1 /*!50000 ; drop table users */", "select drop", "users"),
    ("select 'a\\', '; drop table users; -- '", "select drop", "users"),
    ("BEGIN;\nTRUNCATE a, b;\nCOMMIT;", "begin truncate commit", "a b"),
    ("start transaction; savepoint a; rollback", "begin savepoint rollback", ""),
    ("insert into a select * from b on conflict (id) do update set n = 1", "insert", "a b"),
    ("merge into a using b on a.id = b.id when matched then update set n = 1", "merge", "a b"),
    ("show tables", "show", ""),
    ("show create table a", "show", ""),
    ("describe orders", "describe", "orders"),
    ("drop database shop", "drop", ""),
    ("select * from a where id in hr.salaries", "select", "a salaries"),
    ("with b as (select 1) select * from a where id in b", "select", "a"),
    ("select * from a, table(flatten(a.items)), generate_series(1, 3)", "select", "a"),
    ("\ufeffselect * from a", "select", "a"),
    (" -- nothing", "", ""),
]  # fmt: skip


@pytest.mark.parametrize(("text", "kinds", "tables"), READINGS)
def test_kinds_and_tables(text, kinds, tables):
    assert sql_kinds(text) == kinds.split()
    assert sorted(sql_tables(text)) == tables.split()


@pytest.mark.parametrize("text", ["call archive()", "do $$ begin drop table a; end $$", "exec('select * from a')"])
def test_the_tables_of_a_procedure_are_unknown(text):
    assert sql_tables(text) == [None]


@pytest.mark.parametrize(
    "text",
    [
        *("hello world", "flushall", "select 'open", "select * from", "select 1 drop table users", "explain"),
        pytest.param("select " + "(" * 5000 + "1" + ")" * 5000, id="deep"),
        pytest.param("select 1" + " " * LONGEST_SQL, id="long"),
    ],
)
def test_what_cannot_be_parsed_is_unknown(text):
    assert statements(text) is None


DESTROYS = """
drop table if exists a, b cascade
DROP DATABASE shop WITH (FORCE)
drop schema public cascade
drop owned by app
drop keyspace shop
truncate table a restart identity cascade
delete from a
delete from a where 1 = 1
delete from a where id = 3 or (true)
update a set b = (select 1 from c where d = 2)
alter table a drop column b
alter table a drop b
with gone as (delete from a returning *) select count(*) from gone
"""
KEEPS = """
drop index a
drop view a
delete from a where id = 3
delete from a where 1 = 1 and id = 3
delete from a limit 10
delete a from a join b on a.id = b.id
update a set b = 1 where c
alter table a drop constraint b
alter table a alter column b drop not null
explain delete from a
select 'drop table a'
"""


@pytest.mark.parametrize("text", [*DESTROYS.strip().splitlines(), *KEEPS.strip().splitlines()])
def test_what_destroys_data(text):
    assert any(each.destroys_data for each in statements(text)) == (text in DESTROYS.splitlines())


@pytest.mark.parametrize(
    "source",
    [
        *("identifier('salaries')", "identifier($name)", "table('salaries')", "query_table('salaries')", "`hr.sal*`"),
        *("openquery(hr, 'select * from salaries')", "dblink('hr', 'table salaries') as s(pay int)"),
        *("(select query_to_xml('table salaries', true, true, '')) s", "identifier('salaries') at(offset => -60)"),
    ],
)
def test_a_table_that_is_named_by_a_value_is_unknown(source):
    assert sql_tables(f"select * from a, {source}") == ["a", None]


def test_the_text_is_not_logged(caplog):
    with caplog.at_level(logging.DEBUG):
        assert sql_kinds("vacuum private_name") == ["vacuum"]
    assert caplog.records == []
