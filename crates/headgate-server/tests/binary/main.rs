//! Tests of the real binary, each on a free loopback port and in a directory of its own.

mod access;
mod api;
mod commands;
mod configuration;
mod connections;
mod counting;
mod documentation;
mod headers;
mod lifecycle;
mod mistakes;
mod openapi;
mod reload;
mod replicas;
mod support;
mod tenants;
