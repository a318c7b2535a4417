//! The files and variables that a cell starts with, whatever its image.

use crate::cell::{GUEST, HOME, TMPDIR};
use crate::egress::{Route, registry};
use crate::engine::Mount;
use crate::machine::registries;
use crate::policy::Grants;
use crate::wire::Pairs;
use crate::{Error, Machine};

impl Machine {
    /// The guest, a name for the user, and the way to our DNS stub. They are the same in any image.
    pub(crate) fn system_files(&self, (uid, gid): (u32, u32)) -> Result<Vec<Mount>, Error> {
        let files = [
            (
                "/etc/passwd",
                format!(
                    "agent:x:{uid}:{gid}:agent:{HOME}:/bin/sh\nroot:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"
                ),
            ),
            ("/etc/group", format!("agent:x:{gid}:\nroot:x:0:\nnogroup:x:65534:\n")),
            // No `::1`: Podman has it and Docker does not, and a server on `localhost` must be where a client looks.
            ("/etc/hosts", "127.0.0.1 localhost harness\n".into()),
            ("/etc/resolv.conf", "nameserver 127.0.0.1\nsearch .\n".into()),
        ];
        let mount = |source, target: &str| Mount { source, target: target.into(), is_writable: false };
        let files = files.iter().map(|(target, text)| Ok(mount(self.state.share(text.as_bytes(), 0o444)?, target)));
        files.chain([Ok(mount(self.guest.clone(), GUEST))]).collect()
    }

    /// The variables and the files under the home folder that any cell with these routes starts with.
    pub(crate) fn furniture(&self, grants: &Grants, routes: &[Route]) -> Result<(Pairs, Pairs), Error> {
        let pair = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
        // Without capabilities, not even root can give files away.
        let usual = [
            ("HOME", HOME),
            ("TMPDIR", TMPDIR),
            ("USER", "agent"),
            ("LOGNAME", "agent"),
            ("TAR_OPTIONS", "--no-same-owner"),
        ];
        let mut env = usual.map(pair).to_vec();
        // npm would retry a refused lookup for over a minute.
        env.extend(routes.is_empty().then(|| pair(("npm_config_fetch_retries", "0"))));
        let [name, address] = self.author.each_ref().map(|text| text.replace(['"', '\\', '\n'], ""));
        let gitconfig = format!(
            "[user]\nname = \"{name}\"\nemail = \"{address}\"\n[safe]\ndirectory = *\n[init]\ndefaultBranch = main\ntemplateDir =\n\
             [gc]\nauto = 0\nworktreePruneExpire = never\n[maintenance]\nauto = false\n"
        );
        let mut files = vec![(format!("{HOME}/.gitconfig"), gitconfig)];
        for registry in self.recipe.registries.union(&registries(grants.net.clone())) {
            files.extend(
                registry::Settings::read(*registry, &self.env)?
                    .file
                    .map(|(path, text)| (format!("{HOME}/{path}"), text)),
            );
        }
        let bundle = if routes.is_empty() { Ok(String::new()) } else { self.outside.bundle(routes) };
        let bundle = bundle.map_err(|error| Error::Grant(format!("certificates could not be set up: {error}")))?;
        if !bundle.is_empty() {
            let path = format!("{HOME}/.harness/authorities.pem");
            let readers = "SSL_CERT_FILE NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE PIP_CERT GIT_SSL_CAINFO CARGO_HTTP_CAINFO";
            env.extend(readers.split(' ').map(|name| pair((name, &path))));
            files.push((path, bundle));
        }
        env.extend(self.settings().env.iter().map(|(name, value)| pair((name.as_str(), value))));
        Ok((env, files))
    }
}
