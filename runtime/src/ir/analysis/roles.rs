//! What a value is for, read from its recorded roles and from the nodes around it.

use super::{ExecutionContext, NodeRef, Recompute, Role, ValueKind, ValueRef};

impl<'a> ValueRef<'a> {
    /// Whether this role is recorded for it.
    pub fn has_role(self, role: Role) -> bool {
        self.settings().roles.contains(&role)
    }

    fn users(self) -> impl Iterator<Item = NodeRef<'a>> {
        self.stored().uses.iter().map(move |slot| NodeRef { graph: self.graph, id: slot.node })
    }

    /// Whether it is a parameter of the model: a variable that training did not add for its own use.
    pub fn is_weight(self) -> bool {
        self.kind() == ValueKind::Variable
            && self.settings().roles.iter().all(|role| *role == Role::RestoreInplace)
    }

    /// Whether its producer reads it from a host stream.
    pub fn is_host_load(self) -> bool {
        let access = self.producer().and_then(|producer| self.graph.remote_access(producer.id));
        access.is_some_and(|access| matches!(access.resource, Some(super::AttrValue::String(_))))
    }

    /// Whether a backward pass computes it again.
    pub fn is_recomputed(self) -> bool {
        self.producer().is_some_and(|producer| producer.settings().recompute == Recompute::Recompute)
    }

    /// Whether it is kept for recomputation to start from.
    pub fn is_checkpoint(self) -> bool {
        !self.is_recomputed() && self.users().any(|user| user.settings().recompute == Recompute::Recompute)
    }

    /// Whether no node that uses it comes after the loss, in a backward pass or an update.
    pub fn is_only_used_before_loss(self) -> bool {
        self.users()
            .all(|user| !user.settings().after_loss && user.settings().context <= ExecutionContext::Normal)
    }

    /// Whether the planner must leave its contents alone. An inplace op placed by hand may still write a variable.
    pub fn is_unmodifiable(self) -> bool {
        let is_kept = self.kind() != ValueKind::Activation || self.stored().output_uses > 0;
        is_kept
            || self.is_checkpoint()
            || self.has_role(Role::Optimizer)
            || self.has_role(Role::RestoreInplace)
    }
}
