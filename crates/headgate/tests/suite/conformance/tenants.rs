//! Plans, suspension, calendars and the sign-in lockout.

use headgate::{Check, Entry, Reason, SignIn, SignInVerdict, Tenant};

use crate::support::*;

fn list(rig: &Rig, tenant: Tenant) {
    let mut catalog = catalog();
    catalog.limits.insert("daily", limit("window=1/d align=calendar")).unwrap();
    catalog.tenants.insert("default".into(), tenant);
    rig.set_catalog(catalog).unwrap();
}

fn suspended() -> Tenant {
    let mut tenant = Tenant::default();
    tenant.suspended = true;
    tenant
}

pub async fn a_change_of_plan_keeps_tokens_and_counts(rig: Rig) {
    let (ingest, monthly) = (Entry::named("ingest"), Entry::named("monthly"));
    let handle = rig.handle("ingest").unwrap();
    list(&rig, Tenant::default());
    assert!(handle.check_cost("", 150).unwrap().allowed());
    assert_eq!(rig.admitted(&monthly, 9).await, 3);

    list(&rig, Tenant::on_plan("pro"));
    let verdict = handle.check("").unwrap();
    assert_eq!((verdict.limit(), verdict.remaining()), (Some(2_000), Some(49)));
    assert_eq!(rig.admitted(&monthly, 9).await, 2);
    rig.clock.advance(secs(1));
    assert_eq!(rig.ask(&ingest).await.limits()[0].remaining(), Some(1_048));

    list(&rig, Tenant::default());
    assert_eq!(handle.check("").unwrap().remaining(), Some(199));
    assert_eq!((rig.admitted(&monthly, 1).await, rig.used(&monthly).await), (0, 5));
}

pub async fn a_suspended_tenant_is_refused_everything(rig: Rig) {
    let slot = inline("concurrent=1").member("job");
    let handle = rig.handle(limit("9/h")).unwrap();
    assert!(rig.ask(&slot).await.allowed() && handle.check("").unwrap().allowed());
    list(&rig, suspended());
    for entry in [Entry::named("requests"), inline("9/h"), inline("unlimited"), inline("1/s shadow=true"), slot.clone()]
    {
        let check = Check::new(entry).id("once");
        for decision in [rig.check(&check).await.unwrap(), rig.peek(&check).await.unwrap()] {
            assert_eq!((decision.reason(), decision.retry_after()), (Some(Reason::Suspended), None));
        }
    }
    assert_eq!(handle.check("").unwrap().reason(), Some(Reason::Suspended));
    assert_eq!(attempt(&rig, "alice", "192.0.2.1").await, SignInVerdict::Refuse(None));
    let mixed = ["other", "default"].map(|tenant| Check::new(inline("9/h")).tenant(tenant));
    assert!(rig.check_batch(&mixed).await.unwrap().iter().map(|decision| decision.allowed()).eq([true, false]));
    rig.release(&Check::new(slot.clone())).await.unwrap();

    list(&rig, Tenant::default());
    assert_eq!(rig.used(&slot).await, 0);
    assert_eq!(rig.check(&Check::new(inline("9/h")).id("once")).await.unwrap().limits()[0].used(), 2);
}

pub async fn windows_follow_the_billing_day_and_the_zone(rig: Rig) {
    let mut tenant = Tenant::default();
    (tenant.billing_day, tenant.timezone) = (Some(31), Some("Europe/Paris".parse().unwrap()));
    list(&rig, tenant);
    let (monthly, daily) = (Entry::named("monthly"), Entry::named("daily"));
    // Midnight in Paris at the start of 10 February.
    rig.clock.advance(DAY * 40 - HOUR);
    assert_eq!(rig.admitted(&monthly, 4).await, 3);
    assert_eq!(rig.ask(&monthly).await.retry_after(), Some(DAY * 18), "February ends its month on the 28th");
    rig.clock.advance(DAY * 18);
    assert_eq!(rig.ask(&monthly).await.limits()[0].reset(), DAY * 31 - HOUR);

    // The clocks go forward on 28 March.
    rig.clock.advance(DAY * 28);
    assert_eq!(rig.ask(&daily).await.limits()[0].reset(), HOUR * 23);
    rig.clock.advance(HOUR * 23);
    assert_eq!(rig.ask(&daily).await.limits()[0].reset(), DAY);
}

fn sign_in<'a>(account: &'a str, address: &str) -> SignIn<'a> {
    SignIn { tenant: "default", account, address: address.parse().unwrap() }
}

async fn attempt(rig: &Rig, account: &str, address: &str) -> SignInVerdict {
    rig.attempt_sign_in(&sign_in(account, address)).await.unwrap().verdict
}

pub async fn parallel_wrong_passwords_get_ten_tries(rig: Rig) {
    let replicas = [rig.limiter.clone(), rig.replica().await];
    let spellings = [
        ("Alice@Example.com ", "2001:db8::1"),
        ("alice@example.com", "2001:db8:0:ff::2"),
        ("\tALICE@EXAMPLE.COM", "2001:db8::3"),
    ];
    let guesses = (0..200).map(|guess| {
        let (limiter, (account, address)) = (replicas[guess % 2].clone(), spellings[guess % 3]);
        tokio::spawn(async move { limiter.attempt_sign_in(&sign_in(account, address)).await.unwrap().verdict })
    });
    let mut tries = 0;
    for guess in guesses.collect::<Vec<_>>() {
        match guess.await.unwrap() {
            SignInVerdict::Refuse(wait) => assert_eq!(wait, Some(secs(900))),
            _ => tries += 1,
        }
    }
    assert_eq!(tries, 10);
    rig.clock.advance(secs(900));
    assert_eq!(attempt(&rig, "alice@example.com", "2001:db8::1").await, SignInVerdict::Allow);
}

pub async fn the_lockout_delays_before_it_refuses(rig: Rig) {
    let delay = SignInVerdict::Delay(secs(2));
    for failures in 0..102 {
        let expected = match failures {
            ..10 => SignInVerdict::Allow,
            10..100 => delay,
            _ => SignInVerdict::Refuse(Some(secs(900))),
        };
        let account = if failures % 2 == 0 { "Straße" } else { "STRASSE" };
        assert_eq!(attempt(&rig, account, &format!("198.51.100.{failures}")).await, expected, "{failures}");
    }
    for failures in 0..120 {
        let address = if failures % 2 == 0 { "192.0.2.7" } else { "::ffff:192.0.2.7" };
        let expected = if failures < 50 { SignInVerdict::Allow } else { delay };
        assert_eq!(attempt(&rig, &format!("user {failures}"), address).await, expected, "{failures}");
    }
    let elsewhere = SignIn { tenant: "other", ..sign_in("strasse", "192.0.2.7") };
    assert_eq!(rig.attempt_sign_in(&elsewhere).await.unwrap().verdict, SignInVerdict::Allow);
}

pub async fn signing_in_forgets_the_account_and_one_of_the_address(rig: Rig) {
    let (home, attacker) = ("192.0.2.1", "203.0.113.9");
    for _ in 0..10 {
        assert_eq!(attempt(&rig, "alice", attacker).await, SignInVerdict::Allow);
    }
    assert_eq!(attempt(&rig, "alice", home).await, SignInVerdict::Delay(secs(2)));
    for _ in 0..60 {
        rig.signed_in(&sign_in("Alice", home)).await.unwrap();
        assert_eq!(attempt(&rig, "alice", home).await, SignInVerdict::Allow);
    }
    assert!(matches!(attempt(&rig, "alice", attacker).await, SignInVerdict::Refuse(_)));

    // Signing in to an account of one's own does not wipe an address's failures on others.
    for victim in 0..40 {
        assert_eq!(attempt(&rig, &victim.to_string(), attacker).await, SignInVerdict::Allow);
    }
    assert_eq!(attempt(&rig, "mallory", attacker).await, SignInVerdict::Delay(secs(2)));
    rig.signed_in(&sign_in("mallory", attacker)).await.unwrap();
    assert_eq!(attempt(&rig, "bob", attacker).await, SignInVerdict::Delay(secs(2)));
}
