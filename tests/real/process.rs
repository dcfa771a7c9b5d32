//! Starting and stopping the servers.

use crate::support::{ms, net::closed_port, secs};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use tokio::net::TcpStream;

pub fn installed(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/real/.servers").join(path)
}

/// An empty folder.
pub fn scratch(name: &str) -> PathBuf {
    let folder = installed("run").join(name);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
}

pub fn free_port() -> u16 {
    closed_port().0.local_addr().unwrap().port()
}

/// Killed when dropped.
pub struct Process(Child);

impl Process {
    /// Stops it with SIGSTOP, so that it accepts connections and answers nothing.
    pub fn freeze(&self) {
        self.signal("STOP");
    }

    pub fn thaw(&self) {
        self.signal("CONT");
    }

    fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.0.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Runs an installed program in `folder`, where its log goes too.
    pub fn spawn(folder: &Path, program: &str, arguments: &str) -> Self {
        let log =
            fs::File::options().create(true).append(true).open(folder.join("output.log")).unwrap();
        let mut command = Command::new(installed(program));
        command.args(arguments.split(' ')).current_dir(folder).env("ANONYMIZED_TELEMETRY", "False");
        command.env("LITELLM_LOCAL_MODEL_COST_MAP", "True");
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        Self(command.spawn().expect("tests/real/run installs it"))
    }

    pub async fn listening(self, port: u16) -> Self {
        let wait = async {
            while TcpStream::connect(("127.0.0.1", port)).await.is_err() {
                tokio::time::sleep(ms(20)).await;
            }
        };
        tokio::time::timeout(secs(60), wait).await.expect("see output.log in .servers/run");
        self
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Nginx {
    pub port: u16,
    pub folder: PathBuf,
    _process: Process,
}

impl Nginx {
    /// Serves its folder, which has the file `ok`. The zone `limit` allows `rate` requests a second.
    pub async fn start(name: &str, rate: u32, listen: &str, server: &str) -> Self {
        Self::with_upstream(name, rate, listen, server, "").await
    }

    /// The same, with an `upstream` block.
    pub async fn with_upstream(
        name: &str,
        rate: u32,
        listen: &str,
        server: &str,
        upstream: &str,
    ) -> Self {
        let (folder, port) = (scratch(name), free_port());
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; events {{ worker_connections 900; }}
            http {{
                log_format statuses $status; access_log statuses.log statuses;
                client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
                uwsgi_temp_path tmp; scgi_temp_path tmp;
                limit_req_zone $server_port zone=limit:1m rate={rate}r/s; limit_req_status 429;
                {upstream}
                server {{
                    listen 127.0.0.1:{port} {listen}; root .;
                    location @later {{ add_header Retry-After 1 always; return 429; }}
                    {server}
                }}
            }}"
        );
        fs::write(folder.join("nginx.conf"), config).unwrap();
        fs::write(folder.join("ok"), "ok").unwrap();
        let process = Process::spawn(&folder, "bin/nginx", "-p . -c nginx.conf -e stderr");
        Self { port, folder, _process: process.listening(port).await }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    /// How many responses with this status it has logged.
    pub async fn answered(&self, status: &str) -> usize {
        // It logs a response after sending it.
        tokio::time::sleep(ms(100)).await;
        fs::read_to_string(self.folder.join("statuses.log")).unwrap().matches(status).count()
    }
}
