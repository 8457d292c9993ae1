//! Setting the schema up, its name and version, and the permissions that it takes.

use headgate::Check;
use tokio::task::JoinSet;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn replicas_that_start_together_set_it_up_once() {
    let servers = servers();
    let urls = [servers.postgres().new_store(), servers.new_store(), servers.postgres().new_store()];
    servers.postgres().sql(&format!("CREATE SCHEMA {}", schema_of(&urls[2])));
    for url in urls {
        let starts = (0..6).map(|_| url.clone()).map(|url| async move { start(&url).await });
        assert_eq!(starts.collect::<JoinSet<_>>().join_all().await, vec![Ok(()); 6]);
        assert_eq!(servers.postgres().sql(&format!("SELECT version FROM {}.versions", schema_of(&url))), "1");
    }
}

#[tokio::test]
async fn a_newer_version_stops_a_start_but_not_a_running_replica() {
    let servers = servers();
    let url = servers.new_store();
    let running = Rig::open(&url).await;
    servers.postgres().sql(&format!("INSERT INTO {}.versions VALUES (2)", schema_of(&url)));
    let message = start(&url).await.unwrap_err();
    assert!(
        message.contains("has version 2, from a later release of Headgate, and this one knows up to 1"),
        "{message}"
    );
    running.ready().await.unwrap();
    assert_eq!(running.admitted(&inline("2/h"), 3).await, 2);
}

#[tokio::test]
async fn a_schema_that_is_dropped_is_made_again() {
    let servers = servers();
    let url = servers.postgres().new_store();
    let rig = Rig::open(&url).await;
    assert_eq!(rig.admitted(&inline("2/h"), 3).await, 2);
    servers.postgres().sql(&format!("DROP SCHEMA {} CASCADE", schema_of(&url)));
    assert_eq!(rig.admitted(&inline("2/h"), 3).await, 2);
}

#[tokio::test]
async fn any_name_stays_a_name() {
    let servers = servers();
    let postgres = servers.postgres();
    let longest = "n".repeat(63);
    for name in ["Mixed Case", "select", "a\"; SELECT 1/0; --", "$$ $1 'x' \\0041\n", "headgate.", "çà🦀", &longest]
    {
        let encoded: String = name.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let limiter = connect(Limiter::builder(), &format!("{}?schema={encoded}", postgres.url())).await;
        assert_eq!(admitted(&limiter, &all([inline("2/h"), inline("sliding=3/h")]), 3).await, 2, "{name}");
        let hex = encoded.replace('%', "");
        let found = format!("SELECT count(*) FROM pg_namespace WHERE nspname = convert_from('\\x{hex}', 'UTF8')");
        assert_eq!(postgres.sql(&found), "1", "{name}");
    }
    for name in ["", "a%00b", &"n".repeat(64)] {
        assert!(start(&format!("{}?schema={name}", postgres.url())).await.unwrap_err().contains("from 1 to 63 bytes"));
    }
}

#[tokio::test]
async fn a_role_needs_only_the_permissions_for_what_is_left_to_do() {
    let servers = servers();
    let postgres = servers.postgres();
    postgres.sql("CREATE ROLE humble LOGIN PASSWORD 'hunter2'");
    let as_humble =
        |schema: &str| format!("postgres://humble:hunter2@127.0.0.1:{}/postgres?schema={schema}", postgres.port());
    let refused = async |schema: &str, what: &str| {
        let message = start(&as_humble(schema)).await.unwrap_err();
        assert!(
            message.contains(&format!("permission denied for {what}")) && !message.contains("hunter2"),
            "{message}"
        );
    };

    refused("its_own", "database postgres").await;
    postgres.sql("CREATE SCHEMA its_own AUTHORIZATION humble");
    start(&as_humble("its_own")).await.unwrap();

    start(&format!("{}?schema=granted", postgres.url())).await.unwrap();
    refused("granted", "schema granted").await;
    postgres.sql("GRANT USAGE ON SCHEMA granted TO humble");
    postgres.sql("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA granted TO humble");
    let limiter = connect(Limiter::builder(), &as_humble("granted")).await;
    assert!(limiter.check(&Check::new(inline("sliding=1/h")).id("once")).await.unwrap().allowed());
    for table in ["entries", "members", "receipts"] {
        for permission in ["SELECT", "INSERT", "UPDATE", "DELETE"] {
            postgres.sql(&format!("REVOKE {permission} ON granted.{table} FROM humble"));
            refused("granted", &format!("table {table}")).await;
            postgres.sql(&format!("GRANT {permission} ON granted.{table} TO humble"));
        }
    }
}

#[tokio::test]
async fn the_functions_pass_plpgsql_check() {
    let servers = servers();
    start(&servers.postgres().url()).await.unwrap();
    servers.postgres().sql("CREATE EXTENSION plpgsql_check");
    let functions = "FROM pg_proc JOIN pg_language ON pg_language.oid = prolang \
        WHERE pronamespace = 'headgate'::regnamespace AND lanname = 'plpgsql'";
    assert_ne!(servers.postgres().sql(&format!("SELECT count(*) {functions}")), "0");
    let lint = "plpgsql_check_function(pg_proc.oid, extra_warnings => false, security_warnings => true)";
    assert_eq!(servers.postgres().sql(&format!("SELECT proname, {lint} {functions}")), "");
}
