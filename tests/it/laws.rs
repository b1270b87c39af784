//! The table of law cases. Each is a function of the world, so that every entry point can run the same table.

mod approvers;
mod binding;
mod objections;
mod record;

macro_rules! table {
    ($($module:ident: [$($case:ident),+ $(,)?]),+ $(,)?) => {
        table!(hook = Hook: $($($module::$case)+)+);
        table!(http = Http: $($($module::$case)+)+);
        table!(github = GitHub: $($($module::$case)+)+);
        table!(postgres = Hook on Postgres: $($($module::$case)+)+);
        table!(sshd = Server(Sshd): $($($module::$case)+)+);
        table!(lighttpd = Server(Lighttpd): $($($module::$case)+)+);
        table!(gitolite = Server(Gitolite): $($($module::$case)+)+);
        table!(gitea = Server(Gitea): $($($module::$case)+)+);
    };
    ($name:ident = $entry:ident on $ledger:ident: $($module:ident::$case:ident)+) => {
        mod $name {
            use crate::harness::{Entry, postgres::Ledger};
            $(#[test] fn $case() { Ledger::$ledger.test(|| Entry::$entry.test(super::$module::$case)) })+
        }
    };
    ($name:ident = $entry:ident $(($kind:ident))?: $($module:ident::$case:ident)+) => {
        mod $name {
            const ENTRY: crate::harness::Entry = crate::harness::Entry::$entry$((crate::harness::servers::Kind::$kind))?;
            $(#[test] fn $case() { ENTRY.test(super::$module::$case) })+
        }
    };
}

table! {
    approvers: [
        law_3_only_humans_approve,
        law_3_identity_comes_from_the_key_and_not_from_the_receipt,
        law_4_a_key_that_cannot_prove_presence_approves_only_when_listed,
        law_4_the_ledger_records_who_acted_with_which_key_and_for_whom,
        law_5_the_requester_and_her_supervisor_cannot_approve,
        law_5_authors_committers_co_authors_and_their_supervisors_cannot_approve,
        law_5_two_keys_of_one_person_count_once,
        law_5_a_request_that_nobody_could_approve_is_refused_at_once,
    ],
    binding: [
        law_1_the_same_verdict_comes_from_the_gate_and_from_the_client,
        law_6_each_altered_field_of_a_move_is_refused_by_the_gate,
        law_6_a_commit_swapped_after_approval_does_not_land,
        law_6_an_approval_is_not_carried_to_another_branch,
        law_7_an_approval_expires_by_the_gates_clock,
        law_7_an_approval_dies_when_the_head_moves,
        law_7_a_receipt_is_spent_once,
        law_7_a_ref_that_returns_to_old_revives_nothing,
        law_7_a_revoked_approval_stays_dead_even_if_it_arrives_late,
    ],
    objections: [
        law_8_a_denial_blocks_whatever_approvals_exist,
        law_8_a_denial_holds_against_the_change_however_it_is_asked_for_again,
        law_8_after_request_changes_only_different_content_may_be_asked_for,
        law_8_a_deferral_pauses_a_request_until_its_time,
        law_8_only_the_objector_or_an_uninvolved_admin_may_lift,
    ],
    record: [
        law_9_a_refusal_changes_nothing_but_the_record_of_it,
        law_10_a_move_is_landed_only_once_it_is_read_back,
        law_10_an_unapproved_move_freezes_the_ref_until_an_uninvolved_admin_adopts_it,
        law_11_a_policy_is_judged_by_its_predecessor_and_takes_effect_as_it_lands,
        law_11_an_invalid_policy_is_refused,
        law_11_a_revoked_key_is_dead_at_once_and_no_policy_revives_it,
    ],
}
