import java.io.FileOutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.MiniYARNCluster;

/** Runs HDFS and YARN until it is killed. Once they are up, their settings appear in FOLDER/conf. */
public class MiniHadoop {
    public static void main(String[] arguments) throws Exception {
        Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1); // the daemons' threads would keep a half-started cluster alive
        });
        org.apache.log4j.BasicConfigurator.configure();
        org.apache.log4j.Logger.getRootLogger().setLevel(org.apache.log4j.Level.WARN);
        Path folder = Path.of(arguments[0]);
        System.setProperty("test.build.data", folder.toString());
        Configuration settings = new YarnConfiguration();
        settings.set(MiniDFSCluster.HDFS_MINIDFS_BASEDIR, folder.resolve("hdfs").toString());
        settings.set("dfs.replication", "2");
        // Otherwise closing each file waits half a second for a data node's report. This needs two replicas.
        settings.set("dfs.namenode.file.close.num-committed-allowed", "1");
        settings.set("yarn.minicluster.fixed.ports", "true");
        settings.set("yarn.resourcemanager.hostname", "localhost");
        settings.set("yarn.minicluster.yarn.nodemanager.resource.memory-mb", "16384");
        settings.set("yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage", "100");
        settings.set("yarn.scheduler.capacity.root.queues", "default");
        settings.set("yarn.scheduler.capacity.root.default.capacity", "100");
        settings.set("yarn.scheduler.capacity.maximum-am-resource-percent", "1");

        MiniDFSCluster hdfs = new MiniDFSCluster.Builder(settings).numDataNodes(2).build();
        hdfs.waitActive();
        MiniYARNCluster yarn = new MiniYARNCluster("yarn", 1, 1, 1);
        yarn.init(settings);
        yarn.start();
        yarn.waitForNodeManagersToConnect(60_000);

        Configuration forClients = new Configuration(false);
        for (String key : new String[] {"fs.defaultFS", "dfs.replication", "yarn.resourcemanager.hostname"}) {
            forClients.set(key, settings.get(key));
        }
        Path draft = Files.createDirectory(folder.resolve("draft"));
        try (FileOutputStream file = new FileOutputStream(draft.resolve("core-site.xml").toFile())) {
            forClients.writeXml(file);
        }
        Files.copy(draft.resolve("core-site.xml"), draft.resolve("yarn-site.xml"));
        Files.move(draft, folder.resolve("conf"));
        Thread.currentThread().join();
    }
}
