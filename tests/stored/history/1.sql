PRAGMA application_id = 1836279920;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE devices (  -- either name may be empty
    id INTEGER PRIMARY KEY, serial TEXT NOT NULL, uuid TEXT NOT NULL, model TEXT NOT NULL
);
INSERT INTO "devices" VALUES(1,'S-n0','','');
INSERT INTO "devices" VALUES(2,'S-n1','','');
INSERT INTO "devices" VALUES(3,'S-n2','','');
INSERT INTO "devices" VALUES(4,'S-n3','','');
INSERT INTO "devices" VALUES(5,'new','','');
INSERT INTO "devices" VALUES(6,'1654000000000','000000000000000000000001654000000000','Example 80GB');
INSERT INTO "devices" VALUES(7,'1654000000001','000000000000000000000001654000000001','Example 80GB');
INSERT INTO "devices" VALUES(8,'1654000000002','000000000000000000000001654000000002','Example 80GB');
CREATE TABLE failures (
    id INTEGER PRIMARY KEY,
    node TEXT NOT NULL,  -- empty for a device's, which follows the device
    device INTEGER REFERENCES devices,
    run TEXT NOT NULL, tested TEXT NOT NULL, verdict TEXT NOT NULL, why TEXT NOT NULL,
    ended TEXT NOT NULL,  -- a pass that began before this may not have come after the failure
    failure TEXT NOT NULL,  -- JSON
    closed INTEGER  -- the run that cleared it or found it again, or 0 if its node was forgotten
);
INSERT INTO "failures" VALUES(1,'n1',NULL,'mp','1970-01-03T00:00:00+00:00','failed','in round 1 with n0: GPU 0 (serial S-n1): device::test_matmul[float32]: wrong','1970-01-03T00:00:10+00:00','{"checks":["device::test_matmul[float32]"],"needs":{"meshproof":"","launcher":"","image":"","image_digest":"","torch":"","variables":null,"device":"accelerator","backend":null,"profile":"burn-in","selection":"","checks":[],"ranks_per_node":2,"every_device":false,"with_peers":false,"repeats":0,"seconds":0.0,"max_bytes":null,"shared_dir":false,"expect":[],"waivers":[]},"cases":["device::test_matmul[float32]"],"peer":""}',3);
INSERT INTO "failures" VALUES(2,'',2,'mp','1970-01-03T00:00:00+00:00','failed','in round 1 with n0: GPU 0 (serial S-n1): device::test_matmul[float32]: wrong','1970-01-03T00:00:10+00:00','{"checks":["device::test_matmul[float32]"],"needs":{"meshproof":"","launcher":"","image":"","image_digest":"","torch":"","variables":null,"device":"accelerator","backend":null,"profile":"burn-in","selection":"","checks":[],"ranks_per_node":2,"every_device":false,"with_peers":false,"repeats":0,"seconds":0.0,"max_bytes":null,"shared_dir":false,"expect":[],"waivers":[]},"cases":["device::test_matmul[float32]"],"peer":""}',3);
INSERT INTO "failures" VALUES(3,'n1',NULL,'mp-r1-1','1970-01-04T00:00:00+00:00','failed','device::test_matmul[float32]: wrong (rank 2)','1970-01-04T00:00:10+00:00','{"checks":["device::test_matmul[float32]"],"needs":{"meshproof":"","launcher":"","image":"","image_digest":"","torch":"","variables":null,"device":"accelerator","backend":null,"profile":"burn-in","selection":"","checks":[],"ranks_per_node":2,"every_device":false,"with_peers":false,"repeats":0,"seconds":0.0,"max_bytes":null,"shared_dir":false,"expect":[],"waivers":[]},"cases":["device::test_matmul[float32]"],"peer":""}',4);
INSERT INTO "failures" VALUES(4,'',2,'mp-r1-1','1970-01-04T00:00:00+00:00','failed','device::test_matmul[float32]: wrong (rank 2)','1970-01-04T00:00:10+00:00','{"checks":["device::test_matmul[float32]"],"needs":{"meshproof":"","launcher":"","image":"","image_digest":"","torch":"","variables":null,"device":"accelerator","backend":null,"profile":"burn-in","selection":"","checks":[],"ranks_per_node":2,"every_device":false,"with_peers":false,"repeats":0,"seconds":0.0,"max_bytes":null,"shared_dir":false,"expect":[],"waivers":[]},"cases":["device::test_matmul[float32]"],"peer":""}',NULL);
CREATE TABLE figures (
    layout INTEGER NOT NULL REFERENCES layouts, started TEXT NOT NULL,
    peers INTEGER NOT NULL REFERENCES peers,
    numbers BLOB NOT NULL  -- little-endian float32
);
INSERT INTO "figures" VALUES(1,'1970-01-02T00:00:00+00:00',1,X'00002F440000404200002F44');
INSERT INTO "figures" VALUES(2,'1970-01-02T00:00:00+00:00',1,X'00002F440000404200002F44');
INSERT INTO "figures" VALUES(3,'1970-01-02T00:00:00+00:00',1,X'00002F440000404200002F44');
INSERT INTO "figures" VALUES(4,'1970-01-02T00:00:00+00:00',1,X'00002F440000404200002F44');
INSERT INTO "figures" VALUES(1,'1970-01-03T00:00:00+00:00',2,X'00002F440000404200002F44');
INSERT INTO "figures" VALUES(2,'1970-01-03T00:00:00+00:00',2,X'00002F440000404200002F44');
INSERT INTO "figures" VALUES(3,'1970-01-03T00:00:00+00:00',2,X'00002F440000404200002F44');
INSERT INTO "figures" VALUES(4,'1970-01-03T00:00:00+00:00',2,X'00002F440000404200002F44');
INSERT INTO "figures" VALUES(1,'1970-01-04T00:00:00+00:00',3,X'00002F440000404200002F44');
INSERT INTO "figures" VALUES(2,'1970-01-04T00:00:00+00:00',3,X'00002F440000404200002F44');
INSERT INTO "figures" VALUES(3,'1970-01-04T00:00:00+00:00',3,X'00002F440000404200002F44');
INSERT INTO "figures" VALUES(4,'1970-01-04T00:00:00+00:00',3,X'00002F440000404200002F44');
INSERT INTO "figures" VALUES(1,'1970-01-05T00:00:00+00:00',4,X'00002F440000404200002F44');
INSERT INTO "figures" VALUES(5,'1970-01-05T00:00:00+00:00',4,X'00002F440000404200002F44');
INSERT INTO "figures" VALUES(3,'1970-01-05T00:00:00+00:00',4,X'00002F440000404200002F44');
INSERT INTO "figures" VALUES(4,'1970-01-05T00:00:00+00:00',4,X'00002F440000404200002F44');
INSERT INTO "figures" VALUES(6,'2027-01-01T02:00:00+00:00',5,X'90E7B7437911564286282E44B41C3445AA61EA43B0A33C4288ADB643375C444510650A46D70BB343639D5A425F552A44F70437458764E843FCA148420D55B54332755045AE900846A587B04340FF5B4233D12F444FCD2E45F896E743BCD3494293EBBE4344DC494504330B46');
INSERT INTO "figures" VALUES(6,'2027-01-15T02:00:00+00:00',6,X'5988B543EA225B427B2E2944B3FB2F45C3D0E74371753B422FDDBB430B6C4245944C0C464D79B143ABEB5742DBBB2644182437457DA9E643163545427A46B6430E1E5245FDA70A46F667B543C57058425FCA2A44CB542C45460CE243EEE1444262AFBE43A6894645D8200D46');
INSERT INTO "figures" VALUES(6,'2027-01-29T02:00:00+00:00',7,X'CB63B143B076584215DC2A44197D2E45B362EC435AA53A42B3F4B9432AC0464513550946FF58B2437D1D564225E22544531838455840E84303BE4A423B97B84382C7504516A008463636B3437D4F56420F692B445CB02B45CCF8E7437BE04742E5B2BE43A6D1484578690946');
INSERT INTO "figures" VALUES(6,'2027-02-12T02:00:00+00:00',8,X'D687B643390B5B42D6852D44D3712F453E85EB439A743E42E5A9BC43865F434530540A466ACAB543D7ED5642D71420446B2E37459DE7E34370694542A123B643230B52451AE60946CC39B4430C705A4297C72D448FB72D45C79CE143D9234642DB7BBF43339F48454D790B46');
INSERT INTO "figures" VALUES(6,'2027-02-26T02:00:00+00:00',9,X'27A2B44393165C427F002E4499A63045FCFEE943390E3D42A5ADB9430266494505E90C46C8FAAF43CFAC58422A781D444C813A45E7ADE7436A5F4742DE47B443FCC84C456AC40B463DC2B24303BB574217A22D44B4E22E45576DE54360574742728DBE43C94B4645BCDC0A46');
INSERT INTO "figures" VALUES(6,'2027-03-12T02:00:00+00:00',10,X'3A61B443B83D58422C542B44C44D2F451A24E94376D83C426FFEBB435A8F44450D660A461153B34316A759429C3418444B4A3A45E639E74365374B42140CB84308664E45E36A0C464A88B34360E95842491A2B44672E2C45B57AE8435C3D424211B8BC435E55484551170A46');
INSERT INTO "figures" VALUES(6,'2027-03-26T02:00:00+00:00',11,X'7995B5437A665742A64E2E44FF112F45CF9DE843D2603A424C15BC43C1104445D81609467FDEAF43BA915742BCEF1544FC5C3845E8C0EA4381A64742A43EB843E2D451459AEE09463A0FB043F66F59424E202944987B2C4515C0E943F56D4542AE2BBB4314424B45748F0F46');
INSERT INTO "figures" VALUES(6,'2027-04-09T02:00:00+00:00',12,X'1D20A243D96D424207721B44CD131E451C09D5430E35274237DBA2435F213245B333F9455DB49D43AD4941425B000444F44327459F9ECE4352013342A211A643F9AC3B45C3DAFE45785EA14378FE4242D9E61D4472651E452EF1D14377B830422EEFAB43BAD430458385FB45');
INSERT INTO "figures" VALUES(6,'2027-04-23T02:00:00+00:00',13,X'99A2A2431FD84142A0491D44C4B61D45A1CCD343374D284240ACA843AE0E30456358F6458DEA9E43CCEB4342F2E40344DC1125457CE2CD43EC783242FF20A54317303A454B01FB45D394A043E061454268291A44053C1B45F7DFD043344B3342BE1AAC4324B23245CD4FFD45');
INSERT INTO "figures" VALUES(6,'2027-05-07T02:00:00+00:00',14,X'182EA2438AE54242669A1B44E7271D459F52D8431AC22B424566A74340BA32455B41F745D33EA04301A343426943FB433F252545AB57D043A0D23242CE61A643F2453B45A95DF9452C839F43937F45425BD31A4434F41C45B8E8CA4311A33342A573AA43670036459CADF845');
CREATE TABLE findings (
    run INTEGER NOT NULL REFERENCES runs, node TEXT NOT NULL, finding TEXT NOT NULL
);
INSERT INTO "findings" VALUES(2,'n1','n1, GPU 0 (serial S-n1): failed device::test_matmul[float32]: wrong. Reset the GPU, and replace it if the fault comes back.');
INSERT INTO "findings" VALUES(3,'n1','n1, GPU 0 (serial S-n1): failed device::test_matmul[float32]: wrong. Reset the GPU, and replace it if the fault comes back.');
CREATE TABLE inventories (
    id INTEGER PRIMARY KEY, node TEXT NOT NULL,
    devices TEXT NOT NULL,  -- JSON: their ids
    UNIQUE (node, devices)
);
INSERT INTO "inventories" VALUES(1,'n0','[1]');
INSERT INTO "inventories" VALUES(2,'n1','[2]');
INSERT INTO "inventories" VALUES(3,'n2','[3]');
INSERT INTO "inventories" VALUES(4,'n3','[4]');
INSERT INTO "inventories" VALUES(5,'n1','[5]');
INSERT INTO "inventories" VALUES(6,'gpu-0','[6,7,8]');
CREATE TABLE layouts (
    id INTEGER PRIMARY KEY, node TEXT NOT NULL,
    work INTEGER NOT NULL REFERENCES settings,  -- the model, the profile and the sizes
    columns TEXT NOT NULL,  -- JSON: [local rank, device or null, metric] of each number
    UNIQUE (node, work, columns)
);
INSERT INTO "layouts" VALUES(1,'n0',1,'[[0,1,"matmul_throughput"],[0,1,"pair_bandwidth"],[1,null,"matmul_throughput"]]');
INSERT INTO "layouts" VALUES(2,'n1',1,'[[0,2,"matmul_throughput"],[0,2,"pair_bandwidth"],[1,null,"matmul_throughput"]]');
INSERT INTO "layouts" VALUES(3,'n2',1,'[[0,3,"matmul_throughput"],[0,3,"pair_bandwidth"],[1,null,"matmul_throughput"]]');
INSERT INTO "layouts" VALUES(4,'n3',1,'[[0,4,"matmul_throughput"],[0,4,"pair_bandwidth"],[1,null,"matmul_throughput"]]');
INSERT INTO "layouts" VALUES(5,'n1',1,'[[0,5,"matmul_throughput"],[0,5,"pair_bandwidth"],[1,null,"matmul_throughput"]]');
INSERT INTO "layouts" VALUES(6,'gpu-0',3,'[[0,6,"bus_bandwidth"],[0,6,"host_bandwidth"],[0,6,"matmul_throughput"],[0,6,"memory_bandwidth"],[0,6,"node_bus_bandwidth"],[0,6,"pair_bandwidth"],[0,6,"peer_bandwidth"],[0,6,"rdma_rate"],[0,6,"tokens_per_second"],[1,7,"bus_bandwidth"],[1,7,"host_bandwidth"],[1,7,"matmul_throughput"],[1,7,"memory_bandwidth"],[1,7,"node_bus_bandwidth"],[1,7,"pair_bandwidth"],[1,7,"peer_bandwidth"],[1,7,"rdma_rate"],[1,7,"tokens_per_second"],[2,8,"bus_bandwidth"],[2,8,"host_bandwidth"],[2,8,"matmul_throughput"],[2,8,"memory_bandwidth"],[2,8,"node_bus_bandwidth"],[2,8,"pair_bandwidth"],[2,8,"peer_bandwidth"],[2,8,"rdma_rate"],[2,8,"tokens_per_second"]]');
CREATE TABLE nodes (
    name TEXT PRIMARY KEY,
    latest TEXT NOT NULL,  -- JSON: its latest verdict, which an open failure overrules
    ranks TEXT NOT NULL,  -- JSON
    seen TEXT NOT NULL,  -- when it had those
    judged TEXT NOT NULL,  -- when the run of `latest` started
    tested TEXT NOT NULL,  -- the same, of its last verdict other than untested
    tried TEXT NOT NULL,  -- and of the last run that took it, and reached none
    passed INTEGER REFERENCES runs,  -- the run of `latest`, if that is a pass
    reached TEXT  -- JSON: what that pass covered, or is presumed to have
);
INSERT INTO "nodes" VALUES('n0','{"name":"n0","verdict":"qualified","facts":{},"why":"passed in round 1 with n1 and in round 3 with n1, n2, n3","caveat":"","history":[{"run":"mp","verdict":"qualified","why":"passed in round 1 with n1 and in round 3 with n1, n2, n3","tested":"1970-01-02T00:00:00+00:00"},{"run":"mp","verdict":"qualified","why":"passed in round 2 with n2 and in round 3 with n2, n3; the failure in round 1 is explained by n1","tested":"1970-01-03T00:00:00+00:00"},{"run":"","verdict":"untested","why":"not shown to be healthy: another node explains the failure","tested":""}],"warnings":[],"must_pass":[],"carried_from":null,"unnamed":false,"run":"mp","tested":"1970-01-05T00:00:00+00:00","coverage":{"meshproof":"","launcher":"simulation","image":"suite:1","image_digest":"","torch":"","variables":null,"device":"accelerator","backend":null,"profile":"burn-in","selection":"","checks":[],"ranks_per_node":2,"every_device":false,"with_peers":true,"repeats":1,"seconds":10.0,"max_bytes":null,"shared_dir":false,"expect":[],"waivers":[]},"open_failures":[],"setup_caveats":[],"deferred":null,"tried":"","quarantined":false}','[{"rank":0,"node":"n0","device":"cuda:0","image_digest":"","facts":{"serial":"S-n0"},"figures":{"matmul_throughput":700.0,"pair_bandwidth":48.0},"accelerators":0,"digests":{}},{"rank":1,"node":"n0","device":"cuda:1","image_digest":"","facts":{},"figures":{"matmul_throughput":700.0},"accelerators":0,"digests":{}}]','1970-01-05T00:00:00+00:00','1970-01-05T00:00:00+00:00','1970-01-05T00:00:00+00:00','',4,'{"meshproof":"","launcher":"simulation","image":"suite:1","image_digest":"","torch":"","variables":null,"device":"accelerator","backend":null,"profile":"burn-in","selection":"","checks":[],"ranks_per_node":2,"every_device":false,"with_peers":true,"repeats":1,"seconds":10.0,"max_bytes":null,"shared_dir":false,"expect":[],"waivers":[]}');
INSERT INTO "nodes" VALUES('n1','{"name":"n1","verdict":"qualified","facts":{},"why":"passed in round 1 with n0 and in round 3 with n0, n2, n3","caveat":"","history":[{"run":"mp","verdict":"qualified","why":"passed in round 1 with n0 and in round 3 with n0, n2, n3","tested":"1970-01-02T00:00:00+00:00"},{"run":"mp","verdict":"failed","why":"in round 1 with n0: GPU 0 (serial S-n1): device::test_matmul[float32]: wrong","tested":"1970-01-03T00:00:00+00:00"},{"run":"mp-r1-1","verdict":"failed","why":"device::test_matmul[float32]: wrong (rank 2)","tested":"1970-01-04T00:00:00+00:00"},{"run":"mp-r1-1","verdict":"failed","why":"device::test_matmul[float32]: wrong (rank 2)","tested":"1970-01-04T00:00:00+00:00"}],"warnings":[],"must_pass":[],"carried_from":null,"unnamed":false,"run":"mp","tested":"1970-01-05T00:00:00+00:00","coverage":{"meshproof":"","launcher":"simulation","image":"suite:1","image_digest":"","torch":"","variables":null,"device":"accelerator","backend":null,"profile":"burn-in","selection":"","checks":[],"ranks_per_node":2,"every_device":false,"with_peers":true,"repeats":1,"seconds":10.0,"max_bytes":null,"shared_dir":false,"expect":[],"waivers":[]},"open_failures":[],"setup_caveats":[],"deferred":null,"tried":"","quarantined":false}','[{"rank":2,"node":"n1","device":"cuda:0","image_digest":"","facts":{"serial":"new"},"figures":{"matmul_throughput":700.0,"pair_bandwidth":48.0},"accelerators":0,"digests":{}},{"rank":3,"node":"n1","device":"cuda:1","image_digest":"","facts":{},"figures":{"matmul_throughput":700.0},"accelerators":0,"digests":{}}]','1970-01-05T00:00:00+00:00','1970-01-05T00:00:00+00:00','1970-01-05T00:00:00+00:00','',4,'{"meshproof":"","launcher":"simulation","image":"suite:1","image_digest":"","torch":"","variables":null,"device":"accelerator","backend":null,"profile":"burn-in","selection":"","checks":[],"ranks_per_node":2,"every_device":false,"with_peers":true,"repeats":1,"seconds":10.0,"max_bytes":null,"shared_dir":false,"expect":[],"waivers":[]}');
INSERT INTO "nodes" VALUES('n2','{"name":"n2","verdict":"qualified","facts":{},"why":"passed in round 1 with n3 and in round 3 with n0, n1, n3","caveat":"","history":[{"run":"mp","verdict":"qualified","why":"passed in round 1 with n3 and in round 3 with n0, n1, n3","tested":"1970-01-02T00:00:00+00:00"},{"run":"mp","verdict":"qualified","why":"passed in round 1 with n3 and in round 2 with n0 and in round 3 with n0, n3","tested":"1970-01-03T00:00:00+00:00"},{"run":"","verdict":"untested","why":"not shown to be healthy: another node explains the failure","tested":""}],"warnings":[],"must_pass":[],"carried_from":null,"unnamed":false,"run":"mp","tested":"1970-01-05T00:00:00+00:00","coverage":{"meshproof":"","launcher":"simulation","image":"suite:1","image_digest":"","torch":"","variables":null,"device":"accelerator","backend":null,"profile":"burn-in","selection":"","checks":[],"ranks_per_node":2,"every_device":false,"with_peers":true,"repeats":1,"seconds":10.0,"max_bytes":null,"shared_dir":false,"expect":[],"waivers":[]},"open_failures":[],"setup_caveats":[],"deferred":null,"tried":"","quarantined":false}','[{"rank":4,"node":"n2","device":"cuda:0","image_digest":"","facts":{"serial":"S-n2"},"figures":{"matmul_throughput":700.0,"pair_bandwidth":48.0},"accelerators":0,"digests":{}},{"rank":5,"node":"n2","device":"cuda:1","image_digest":"","facts":{},"figures":{"matmul_throughput":700.0},"accelerators":0,"digests":{}}]','1970-01-05T00:00:00+00:00','1970-01-05T00:00:00+00:00','1970-01-05T00:00:00+00:00','',4,'{"meshproof":"","launcher":"simulation","image":"suite:1","image_digest":"","torch":"","variables":null,"device":"accelerator","backend":null,"profile":"burn-in","selection":"","checks":[],"ranks_per_node":2,"every_device":false,"with_peers":true,"repeats":1,"seconds":10.0,"max_bytes":null,"shared_dir":false,"expect":[],"waivers":[]}');
INSERT INTO "nodes" VALUES('n3','{"name":"n3","verdict":"qualified","facts":{},"why":"passed in round 1 with n2 and in round 3 with n0, n1, n2","caveat":"","history":[{"run":"mp","verdict":"qualified","why":"passed in round 1 with n2 and in round 3 with n0, n1, n2","tested":"1970-01-02T00:00:00+00:00"},{"run":"mp","verdict":"qualified","why":"passed in round 1 with n2 and in round 3 with n0, n2","tested":"1970-01-03T00:00:00+00:00"},{"run":"","verdict":"untested","why":"not shown to be healthy: another node explains the failure","tested":""}],"warnings":[],"must_pass":[],"carried_from":null,"unnamed":false,"run":"mp","tested":"1970-01-05T00:00:00+00:00","coverage":{"meshproof":"","launcher":"simulation","image":"suite:1","image_digest":"","torch":"","variables":null,"device":"accelerator","backend":null,"profile":"burn-in","selection":"","checks":[],"ranks_per_node":2,"every_device":false,"with_peers":true,"repeats":1,"seconds":10.0,"max_bytes":null,"shared_dir":false,"expect":[],"waivers":[]},"open_failures":[],"setup_caveats":[],"deferred":null,"tried":"","quarantined":false}','[{"rank":6,"node":"n3","device":"cuda:0","image_digest":"","facts":{"serial":"S-n3"},"figures":{"matmul_throughput":700.0,"pair_bandwidth":48.0},"accelerators":0,"digests":{}},{"rank":7,"node":"n3","device":"cuda:1","image_digest":"","facts":{},"figures":{"matmul_throughput":700.0},"accelerators":0,"digests":{}}]','1970-01-05T00:00:00+00:00','1970-01-05T00:00:00+00:00','1970-01-05T00:00:00+00:00','',4,'{"meshproof":"","launcher":"simulation","image":"suite:1","image_digest":"","torch":"","variables":null,"device":"accelerator","backend":null,"profile":"burn-in","selection":"","checks":[],"ranks_per_node":2,"every_device":false,"with_peers":true,"repeats":1,"seconds":10.0,"max_bytes":null,"shared_dir":false,"expect":[],"waivers":[]}');
INSERT INTO "nodes" VALUES('gpu-0','{"name":"gpu-0","verdict":"qualified","facts":{},"why":"passed in round 1","caveat":"","history":[{"run":"night-0","verdict":"qualified","why":"passed in round 1","tested":"2027-01-01T02:00:00+00:00"},{"run":"night-14","verdict":"qualified","why":"passed in round 1","tested":"2027-01-15T02:00:00+00:00"},{"run":"night-28","verdict":"qualified","why":"passed in round 1","tested":"2027-01-29T02:00:00+00:00"},{"run":"night-42","verdict":"qualified","why":"passed in round 1","tested":"2027-02-12T02:00:00+00:00"},{"run":"night-56","verdict":"qualified","why":"passed in round 1","tested":"2027-02-26T02:00:00+00:00"},{"run":"night-70","verdict":"qualified","why":"passed in round 1","tested":"2027-03-12T02:00:00+00:00"},{"run":"night-84","verdict":"qualified","why":"passed in round 1","tested":"2027-03-26T02:00:00+00:00"},{"run":"night-98","verdict":"qualified","why":"passed in round 1","tested":"2027-04-09T02:00:00+00:00"},{"run":"night-112","verdict":"qualified","why":"passed in round 1","tested":"2027-04-23T02:00:00+00:00"}],"warnings":[],"must_pass":[],"carried_from":null,"unnamed":false,"run":"night-126","tested":"2027-05-07T02:00:00+00:00","coverage":null,"open_failures":[],"setup_caveats":[],"deferred":null,"tried":"","quarantined":false}','[{"rank":0,"node":"gpu-0","device":"cuda:0","image_digest":"sha256:0f","facts":{"device_name":"Example 80GB","serial":"1654000000000","device_uuid":"GPU-000000000000000000000001654000000000","gpu_index":"0","pci_address":"00000000:00:00.0","torch":"2.14.0","driver":"580.65","runtime":"13.0","python":"3.12.3","backend":"nccl","nccl":"2.29.3","transport":"ib"},"figures":{"matmul_throughput":622.4124579829949,"memory_bandwidth":2514.4938692496694,"host_bandwidth":48.72415849440766,"peer_bandwidth":334.79898868386385,"pair_bandwidth":42.939552355015294,"node_bus_bandwidth":432.6454787230961,"bus_bandwidth":324.36009435830397,"rdma_rate":2859.6407132493523,"tokens_per_second":7912.169586937407},"accelerators":3,"digests":{}},{"rank":1,"node":"gpu-0","device":"cuda:1","image_digest":"sha256:0f","facts":{"device_name":"Example 80GB","serial":"1654000000001","device_uuid":"GPU-000000000000000000000001654000000001","gpu_index":"1","pci_address":"00000000:01:00.0","torch":"2.14.0","driver":"580.65","runtime":"13.0","python":"3.12.3","backend":"nccl","nccl":"2.29.3","transport":"ib"},"figures":{"matmul_throughput":502.52663321652847,"memory_bandwidth":2642.327836386325,"host_bandwidth":48.90918484758605,"peer_bandwidth":332.76409277285615,"pair_bandwidth":44.705689929255755,"node_bus_bandwidth":416.6849151019571,"bus_bandwidth":320.49082650428306,"rdma_rate":2996.3716279375412,"tokens_per_second":7979.707668696789},"accelerators":3,"digests":{}},{"rank":2,"node":"gpu-0","device":"cuda:2","image_digest":"sha256:0f","facts":{"device_name":"Example 80GB","serial":"1654000000002","device_uuid":"GPU-000000000000000000000001654000000002","gpu_index":"2","pci_address":"00000000:02:00.0","torch":"2.14.0","driver":"580.65","runtime":"13.0","python":"3.12.3","backend":"nccl","nccl":"2.29.3","transport":"ib"},"figures":{"matmul_throughput":619.3024144533106,"memory_bandwidth":2511.2627104692847,"host_bandwidth":49.37458497283995,"peer_bandwidth":340.90348228352417,"pair_bandwidth":44.9092444410511,"node_bus_bandwidth":405.8181063637208,"bus_bandwidth":319.0247768547272,"rdma_rate":2912.025195785928,"tokens_per_second":7957.701132839602},"accelerators":3,"digests":{}}]','2027-05-07T02:00:00+00:00','2027-05-07T02:00:00+00:00','2027-05-07T02:00:00+00:00','',14,'{"meshproof":"","launcher":"","image":"","image_digest":"sha256:0f","torch":"2.14.0","variables":null,"device":"accelerator","backend":null,"profile":"standard","selection":null,"checks":[],"ranks_per_node":3,"every_device":true,"with_peers":false,"repeats":0,"seconds":0.0,"max_bytes":null,"shared_dir":false,"expect":[],"waivers":[]}');
CREATE TABLE peers (  -- the like devices of one run
    id INTEGER PRIMARY KEY, run INTEGER NOT NULL REFERENCES runs,
    work INTEGER NOT NULL REFERENCES settings,
    conditions INTEGER NOT NULL REFERENCES settings,  -- the software and the length of the test
    nodes INTEGER NOT NULL,
    medians TEXT NOT NULL  -- JSON: by metric
);
INSERT INTO "peers" VALUES(1,1,1,2,4,'{"matmul_throughput":700.0,"pair_bandwidth":48.0}');
INSERT INTO "peers" VALUES(2,2,1,2,4,'{"matmul_throughput":700.0,"pair_bandwidth":48.0}');
INSERT INTO "peers" VALUES(3,3,1,2,4,'{"matmul_throughput":700.0,"pair_bandwidth":48.0}');
INSERT INTO "peers" VALUES(4,4,1,2,4,'{"matmul_throughput":700.0,"pair_bandwidth":48.0}');
INSERT INTO "peers" VALUES(5,5,3,4,1,'{"bus_bandwidth":358.0924962070405,"host_bandwidth":54.653696879210514,"matmul_throughput":696.6331501737052,"memory_bandwidth":2881.793839707241,"node_bus_bandwidth":464.7853641967518,"pair_bandwidth":50.15818889135704,"peer_bandwidth":365.3557257893105,"rdma_rate":3229.7666681035134,"tokens_per_second":8857.265859859994}');
INSERT INTO "peers" VALUES(6,6,3,4,1,'{"bus_bandwidth":362.8122033223525,"host_bandwidth":54.110125165664236,"matmul_throughput":676.7262323585284,"memory_bandwidth":2815.731131483514,"node_bus_bandwidth":461.324117321846,"pair_bandwidth":49.220635009030794,"peer_bandwidth":375.72800280104707,"rdma_rate":3176.6029954233713,"tokens_per_second":8979.144979913453}');
INSERT INTO "peers" VALUES(7,7,3,4,1,'{"bus_bandwidth":356.6952907010252,"host_bandwidth":53.57762609148403,"matmul_throughput":683.4388076294822,"memory_bandwidth":2791.818485834968,"node_bus_bandwidth":464.50269072012355,"pair_bandwidth":49.96921969350177,"peer_bandwidth":371.91172333761483,"rdma_rate":3213.102950485917,"tokens_per_second":8789.268435066124}');
INSERT INTO "peers" VALUES(8,8,3,4,1,'{"bus_bandwidth":363.5813520977405,"host_bandwidth":54.60942092783215,"matmul_throughput":694.0911928015664,"memory_bandwidth":2807.114107398518,"node_bus_bandwidth":455.8094867719477,"pair_bandwidth":49.35296461810765,"peer_bandwidth":377.3273072375367,"rdma_rate":3209.9499082095335,"tokens_per_second":8853.046619340044}');
INSERT INTO "peers" VALUES(9,9,3,4,1,'{"bus_bandwidth":357.51748733332096,"host_bandwidth":54.16876010688698,"matmul_throughput":694.532670914827,"memory_bandwidth":2826.4123246317804,"node_bus_bandwidth":463.35860021181765,"pair_bandwidth":49.83532765296437,"peer_bandwidth":371.3565850453997,"rdma_rate":3222.3755859720604,"tokens_per_second":8945.103075817224}');
INSERT INTO "peers" VALUES(10,10,3,4,1,'{"bus_bandwidth":359.06476186774285,"host_bandwidth":54.22790646223922,"matmul_throughput":684.4106932325521,"memory_bandwidth":2804.8603106561177,"node_bus_bandwidth":464.95866356991286,"pair_bandwidth":48.559921223015074,"peer_bandwidth":375.98776918457827,"rdma_rate":3205.3355278413933,"tokens_per_second":8857.512329027231}');
INSERT INTO "peers" VALUES(11,11,3,4,1,'{"bus_bandwidth":352.1189718000071,"host_bandwidth":53.89231078245271,"matmul_throughput":676.5047626813888,"memory_bandwidth":2801.1247897630165,"node_bus_bandwidth":467.50064586949657,"pair_bandwidth":49.35738010478563,"peer_bandwidth":374.3412446582977,"rdma_rate":3252.129985861855,"tokens_per_second":8827.650113505706}');
INSERT INTO "peers" VALUES(12,12,3,5,1,'{"bus_bandwidth":322.7380328893579,"host_bandwidth":48.607271239051585,"matmul_throughput":621.7816878100002,"memory_bandwidth":2534.340431900917,"node_bus_bandwidth":419.88421793828905,"pair_bandwidth":44.18013997856612,"peer_bandwidth":332.1377589997956,"rdma_rate":2850.085587582206,"tokens_per_second":8048.6891090965155}');
INSERT INTO "peers" VALUES(13,13,3,5,1,'{"bus_bandwidth":321.16268196742175,"host_bandwidth":48.980271691176284,"matmul_throughput":616.6469898951834,"memory_bandwidth":2523.4228775953975,"node_bus_bandwidth":417.7497181784541,"pair_bandwidth":44.61808945539689,"peer_bandwidth":337.34569807477317,"rdma_rate":2859.1336901638597,"tokens_per_second":8032.161403779439}');
INSERT INTO "peers" VALUES(14,14,3,5,1,'{"bus_bandwidth":320.49082650428306,"host_bandwidth":48.90918484758605,"matmul_throughput":619.3024144533106,"memory_bandwidth":2514.4938692496694,"node_bus_bandwidth":416.6849151019571,"pair_bandwidth":44.705689929255755,"peer_bandwidth":334.79898868386385,"rdma_rate":2912.025195785928,"tokens_per_second":7957.701132839602}');
CREATE TABLE runs (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, started TEXT NOT NULL,
    digest TEXT NOT NULL,  -- of its nodes' verdicts, since a name may be used again
    verdict TEXT NOT NULL, reason TEXT NOT NULL,
    checks TEXT NOT NULL,  -- JSON: those that ran
    worlds TEXT NOT NULL,  -- JSON: the nodes that are known to have run together
    UNIQUE (name, started, digest)
);
INSERT INTO "runs" VALUES(1,'mp','1970-01-02T00:00:00+00:00','f12f155e8bc6daa2','pass','4 of 4 nodes qualified','["device::test_matmul","device::test_matmul[float32]","device::test_matmul_throughput","fabric::test_pairs","fsdp2_tp::test_mlp_parity","fsdp2_tp::test_mlp_parity[dim17]"]','[]');
INSERT INTO "runs" VALUES(2,'mp','1970-01-03T00:00:00+00:00','cbfc46958f3e2ec1','fail','3 of 4 nodes qualified; failed: n1','["device::test_matmul","device::test_matmul[float32]","device::test_matmul_throughput","fabric::test_pairs","fsdp2_tp::test_mlp_parity","fsdp2_tp::test_mlp_parity[dim17]"]','[]');
INSERT INTO "runs" VALUES(3,'mp-r1-1','1970-01-04T00:00:00+00:00','2bee1e41b4517352','fail','2 of 4 cases failed; first, device::test_matmul[float32]: wrong (rank 2)','["device::test_matmul","device::test_matmul[float32]","device::test_matmul_throughput","fabric::test_pairs","fsdp2_tp::test_mlp_parity","fsdp2_tp::test_mlp_parity[dim17]"]','[["n0","n1","n2","n3"]]');
INSERT INTO "runs" VALUES(4,'mp','1970-01-05T00:00:00+00:00','9e118f2aea31a7dc','pass','4 of 4 nodes qualified','["device::test_matmul","device::test_matmul[float32]","device::test_matmul_throughput","fabric::test_pairs","fsdp2_tp::test_mlp_parity","fsdp2_tp::test_mlp_parity[dim17]"]','[]');
INSERT INTO "runs" VALUES(5,'night-0','2027-01-01T02:00:00+00:00','41908d52a35a96f4','pass','all qualified','["family0::test_check","family0::test_check[0]"]','[]');
INSERT INTO "runs" VALUES(6,'night-14','2027-01-15T02:00:00+00:00','d6c8cc6d5e33ee03','pass','all qualified','["family0::test_check","family0::test_check[0]"]','[]');
INSERT INTO "runs" VALUES(7,'night-28','2027-01-29T02:00:00+00:00','d93e7b7c7bdf5305','pass','all qualified','["family0::test_check","family0::test_check[0]"]','[]');
INSERT INTO "runs" VALUES(8,'night-42','2027-02-12T02:00:00+00:00','ca51c4d95b843136','pass','all qualified','["family0::test_check","family0::test_check[0]"]','[]');
INSERT INTO "runs" VALUES(9,'night-56','2027-02-26T02:00:00+00:00','bbd6f1ca3d37b74c','pass','all qualified','["family0::test_check","family0::test_check[0]"]','[]');
INSERT INTO "runs" VALUES(10,'night-70','2027-03-12T02:00:00+00:00','0a09cb5f912e9066','pass','all qualified','["family0::test_check","family0::test_check[0]"]','[]');
INSERT INTO "runs" VALUES(11,'night-84','2027-03-26T02:00:00+00:00','6975b847cf082d10','pass','all qualified','["family0::test_check","family0::test_check[0]"]','[]');
INSERT INTO "runs" VALUES(12,'night-98','2027-04-09T02:00:00+00:00','9a6c186f2a824b20','pass','all qualified','["family0::test_check","family0::test_check[0]"]','[]');
INSERT INTO "runs" VALUES(13,'night-112','2027-04-23T02:00:00+00:00','1fc8aa2d9a4212f9','pass','all qualified','["family0::test_check","family0::test_check[0]"]','[]');
INSERT INTO "runs" VALUES(14,'night-126','2027-05-07T02:00:00+00:00','c60ec75b531c2edb','pass','all qualified','["family0::test_check","family0::test_check[0]"]','[]');
CREATE TABLE settings (id INTEGER PRIMARY KEY, json TEXT NOT NULL UNIQUE);
INSERT INTO "settings" VALUES(1,'{"model":"","ranks_per_node":2,"profile":"burn-in","max_bytes":0}');
INSERT INTO "settings" VALUES(2,'{"software":["",null,null,null,null,null,null,null],"variables":[],"repeats":0,"seconds":0.0}');
INSERT INTO "settings" VALUES(3,'{"model":"Example 80GB","ranks_per_node":3,"profile":"standard","max_bytes":0}');
INSERT INTO "settings" VALUES(4,'{"software":["sha256:0f","2.13.0","580.65","13.0","nccl","2.29.3","ib",null],"variables":[],"repeats":0,"seconds":0.0}');
INSERT INTO "settings" VALUES(5,'{"software":["sha256:0f","2.14.0","580.65","13.0","nccl","2.29.3","ib",null],"variables":[],"repeats":0,"seconds":0.0}');
CREATE TABLE suspects (
    run INTEGER NOT NULL REFERENCES runs, suspect TEXT NOT NULL,  -- JSON
    places TEXT NOT NULL  -- JSON: [node, local rank, serial and UUID] of each of its ranks
);
INSERT INTO "suspects" VALUES(2,'{"kind":"rank","nodes":["n1"],"ranks":[2],"why":"in round 1: device::test_matmul[float32]: wrong","observed":[{"mode":"failed_check","cases":["device::test_matmul[float32]"],"text":"wrong","node":"n1","local_rank":0,"location":null,"recurrence":null,"seed":0,"metric":"","limit":null,"permanent":false}]}','[["n1",0,{"serial":"S-n1","uuid":""}]]');
INSERT INTO "suspects" VALUES(3,'{"kind":"rank","nodes":["n1"],"ranks":[2],"why":"device::test_matmul[float32]: wrong (rank 2)","observed":[{"mode":"failed_check","cases":["device::test_matmul[float32]"],"text":"wrong","node":"n1","local_rank":0,"location":null,"recurrence":null,"seed":0,"metric":"","limit":null,"permanent":false}]}','[["n1",0,{"serial":"S-n1","uuid":""}]]');
CREATE TABLE verdicts (  -- those that a run reached itself
    run INTEGER NOT NULL REFERENCES runs, node TEXT NOT NULL, verdict TEXT NOT NULL,
    why TEXT NOT NULL,  -- empty for a pass
    inventory INTEGER REFERENCES inventories,
    PRIMARY KEY (run, node)
) WITHOUT ROWID;
INSERT INTO "verdicts" VALUES(1,'n0','qualified','',1);
INSERT INTO "verdicts" VALUES(1,'n1','qualified','',2);
INSERT INTO "verdicts" VALUES(1,'n2','qualified','',3);
INSERT INTO "verdicts" VALUES(1,'n3','qualified','',4);
INSERT INTO "verdicts" VALUES(2,'n0','qualified','',1);
INSERT INTO "verdicts" VALUES(2,'n1','failed','in round 1 with n0: GPU 0 (serial S-n1): device::test_matmul[float32]: wrong',2);
INSERT INTO "verdicts" VALUES(2,'n2','qualified','',3);
INSERT INTO "verdicts" VALUES(2,'n3','qualified','',4);
INSERT INTO "verdicts" VALUES(3,'n0','untested','not shown to be healthy: another node explains the failure',1);
INSERT INTO "verdicts" VALUES(3,'n1','failed','device::test_matmul[float32]: wrong (rank 2)',2);
INSERT INTO "verdicts" VALUES(3,'n2','untested','not shown to be healthy: another node explains the failure',3);
INSERT INTO "verdicts" VALUES(3,'n3','untested','not shown to be healthy: another node explains the failure',4);
INSERT INTO "verdicts" VALUES(4,'n0','qualified','',1);
INSERT INTO "verdicts" VALUES(4,'n1','qualified','',5);
INSERT INTO "verdicts" VALUES(4,'n2','qualified','',3);
INSERT INTO "verdicts" VALUES(4,'n3','qualified','',4);
INSERT INTO "verdicts" VALUES(5,'gpu-0','qualified','',6);
INSERT INTO "verdicts" VALUES(6,'gpu-0','qualified','',6);
INSERT INTO "verdicts" VALUES(7,'gpu-0','qualified','',6);
INSERT INTO "verdicts" VALUES(8,'gpu-0','qualified','',6);
INSERT INTO "verdicts" VALUES(9,'gpu-0','qualified','',6);
INSERT INTO "verdicts" VALUES(10,'gpu-0','qualified','',6);
INSERT INTO "verdicts" VALUES(11,'gpu-0','qualified','',6);
INSERT INTO "verdicts" VALUES(12,'gpu-0','qualified','',6);
INSERT INTO "verdicts" VALUES(13,'gpu-0','qualified','',6);
INSERT INTO "verdicts" VALUES(14,'gpu-0','qualified','',6);
CREATE INDEX failures_by_run ON failures (run, tested, node);
CREATE INDEX open_failures ON failures (id) WHERE closed IS NULL;
CREATE INDEX figures_by_layout ON figures (layout, started);
COMMIT;
