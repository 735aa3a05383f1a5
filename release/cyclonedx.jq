# Turns a list of `cargo metadata`'s packages into a CycloneDX bill of materials.

def component: {
    type: "library",
    name,
    version,
    # Older crates write OR as a slash.
    licenses: [{expression: (.license | gsub(" */ *"; " OR "))}],
    externalReferences: [.repository // empty | {type: "vcs", url: .}]
}
# Scanners look a crate up by this, so the workspace's own, which are not on crates.io, have none.
+ if .source then {purl: "pkg:cargo/\(.name)@\(.version | @uri)"} else {} end;

{
    bomFormat: "CycloneDX",
    specVersion: "1.5",
    version: 1,
    metadata: {component: (.[] | select(.name == "vacate") | component | .type = "application")},
    components: map(select(.name != "vacate") | component)
}
